"""Has the API reference show a docstring's `>>>` examples as code."""

import re

import griffe


class FencedExamples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            example = r"(?m)^>>> .*(?:\n.+)*"
            obj.docstring.value = re.sub(example, lambda found: f"```pycon\n{found[0]}\n```", obj.docstring.value)
