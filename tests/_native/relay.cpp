// Runs the kernel's operations for a Python on another system, as under an emulator.
//
// It first writes the widest vector. Each request is then a name of 64 bytes, the number of fields, and for each field
// either 0 and a number, or the size of an array and its bytes. The reply is the status, and every array again.

#include <cstdio>
#include <map>
#include <string>

#include "kernel.cpp"

#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#endif

const std::map<std::string, Size (*)(const Size*, Size)> kOperations = {
#include "operations.inc"
};

Size read_word() {
    Size word = 0;
    return std::fread(&word, sizeof word, 1, stdin) ? word : 0;
}

void write_word(Size word) { std::fwrite(&word, sizeof word, 1, stdout); }

int main() {
#if defined(_WIN32)
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    write_word(keras_seq_widest_vector());
    std::fflush(stdout);
    char name[64];
    while (std::fread(name, sizeof name, 1, stdin)) {
        std::vector<Size> fields(read_word());
        std::vector<std::pair<Buffer, Size>> arrays;
        for (Size& field : fields) {
            const Size bytes = read_word();
            if (bytes == 0) {
                field = read_word();
                continue;
            }
            float* data = arrays.emplace_back(Buffer(divided_up(bytes, 4)), bytes).first.data();
            if (!std::fread(data, bytes, 1, stdin)) return 1;
            field = reinterpret_cast<Size>(data);
        }
        write_word(kOperations.at(name)(fields.data(), fields.size()));
        for (const auto& [buffer, bytes] : arrays) std::fwrite(buffer.data(), bytes, 1, stdout);
        std::fflush(stdout);
    }
}
