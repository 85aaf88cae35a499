"""Finding the keys that nothing has read: misspelt, misplaced or hidden ones."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from brainpy.config.block import Block, TopLevel
from brainpy.config.records import IGNORED_KEYS, RECORDS, Option, cosmetic_keys
from brainpy.config.syntax import Item, comma_in_list
from brainpy.config.value import Value
from brainpy.errors import NEAR_MISS, BrainpyError, Diagnostics, Note, nearest, suggest
from brainpy.source import COMMAND_LINE

MAX_KEYS_REVIEWED = 200
"""Each is compared with every option's name, which is slow."""
MIN_ABBREVIATION = 5
"""The letters that a key needs for its being the start of a setting's name to mean something, as `momentum` does."""

_TRAINING = "SGD"
"""The key of the block in which everything is a setting, and the start of the titles of its records."""


def command_names(top: TopLevel) -> list[str]:
    """List the top-level blocks that look like commands, judged without substituting or parsing them."""
    blocks = [value for value in top.contents.values.values() if value.is_block]
    action = re.compile(r"\baction\s*=", re.IGNORECASE)
    with_action = [value for value in blocks if any(action.search(part.string) for part in value.parts)]
    return [value.key for value in (blocks if "action" in top.contents.values else with_action)]


@dataclass
class KeyReview:
    """Judges a config once its commands have read their options.

    Working CNTK configs are full of unused keys, so one is an error only where it was surely meant to have an effect:
    a misspelling, a training setting that training does not see, or an argument that a block hides.
    """

    top: TopLevel
    import_all_options: Callable[[], None]
    """Makes the options of all actions known. It is slow, so it is called only where a verdict needs it."""
    diagnostics: Diagnostics

    def run(self) -> None:
        # If errors kept some options from being read, only misspellings can be judged.
        self._complete = not self.diagnostics.errors
        unread = [
            (block, value)
            for block in opened_blocks(self.top)
            for folded, value in block.contents.values.items()
            if (folded not in block.contents.fetched or _on_command_line(value))
            and (folded not in self.top.variable_names or in_training(block))
            and not _is_ignored(folded)
        ]
        unread.sort(key=lambda pair: (not _on_command_line(pair[1]), not in_training(pair[0])))
        for block, value in unread[:MAX_KEYS_REVIEWED]:
            self._judge(block, block.contents.items[value.key.lower()], value)

    @cached_property
    def _all_options(self) -> dict[str, str]:
        self.import_all_options()
        keys = [key for record in RECORDS for each in record.declared() for key in (each.key, *each.aliases)]
        keys += [key for block in opened_blocks(self.top) for key in block.contents.asked.values()]
        return {key.lower(): key for key in [*keys, *_ignored_names()]}

    def _is_option(self, key: str) -> bool:
        return key.lower() in self._all_options

    def _judge(self, block: Block, item: Item, value: Value) -> None:
        key, is_argument = value.key, _on_command_line(value)
        if key.lower() in block.contents.asked:
            if is_argument and (hidden := block.contents.hidden_by.get(key.lower())):
                self._judge_hidden(block, value, *hidden)
        elif key.startswith("//"):
            self._report(False, "'//' starts a comment only in the network builder", value, "use '#'")
        elif item.after_comma and not self._is_option(key):
            self.diagnostics.add(comma_in_list(item))
        elif "." in key and not item.bare and (dotted := self._dotted(value)):
            self.diagnostics.add(dotted)
        elif (close := self._misspelt(block, value)) and not self._is_option(key):
            # `SGD_old` and `modelPath2` are put aside on purpose.
            aside = not in_training(block) and re.fullmatch(
                rf"(?i){re.escape(close)}(_\w+|\d+)|_+{re.escape(close)}", key
            )
            refused = is_argument or (self._complete and not aside and not _is_ignored(close.lower()))
            self._report(refused, f"unknown setting '{key}'", value, f"did you mean '{close}'?")
        elif is_argument and item.bare and not self._is_option(key):
            hint = "arguments are key=value, with no blanks; quote one that holds blanks or brackets"
            self._report(True, f"stray argument '{key}'", value, hint)
        elif self._complete and (meant := _training_settings(block, value)):
            names = ", ".join(dict.fromkeys(each.key for _, each in meant))
            hint = f"training reads {names} in: {', '.join(dict.fromkeys(title for title, _ in meant))}"
            harmless = all(each.cosmetic or each.default_text == value.parts[0].string for _, each in meant)
            self._report(not harmless, f"'{key}' has no effect in {block}", value, hint)
        elif self._complete and block is not self.top:
            self._report(in_training(block), f"'{key}' has no effect in {block}", value, _where_it_belongs(key, block))
        elif self._complete and is_argument:
            hint = f"these commands do not read it, and there is no ${key}$"
            self._report(False, f"'{key}' has no effect", value, hint)

    def _judge_hidden(self, block: Block, value: Value, owner: Block, winner: Value) -> None:
        """Judge an argument whose key an inner block sets too."""
        folded, used = value.key.lower(), value.key.lower() in block.contents.fetched
        if [part.string for part in value.parts] == [part.string for part in winner.parts]:
            return
        # `parallelTrain = true` and the block of that name in SGD are two settings.
        if not used or (in_training(owner) and not winner.is_block):
            message = (
                f"'{value.key}' has no effect {f'in {owner}, which' if used else f'here, because {owner}'} has its own"
            )
            hint, note = f"write {_override(owner, [winner.key], value)}", Note("this one is used", winner.key_span)
            self._report(not used and folded not in cosmetic_keys(), message, value, hint, note)

    def _report(self, is_error: bool, message: str, value: Value, hint: str | None, *notes: Note) -> None:
        add = self.diagnostics.add if is_error else self.diagnostics.warn
        add(BrainpyError(message, value.key_span, hint, notes))

    def _misspelt(self, block: Block, value: Value) -> str | None:
        """Return the key that was probably meant."""
        choices = [*block.contents.asked.values(), *_ignored_names()]
        if _on_command_line(value):
            if block is self.top:
                choices += [*self.top.variable_names.values(), *self._command_names]
            others = [choice for choice in choices if choice.lower() != value.key.lower()]
            return nearest(value.key, others, NEAR_MISS) or nearest(value.key, self._all_options.values(), NEAR_MISS)
        if block is self.top:
            if value.key in self._command_names:
                return None
            choices = [choice for choice in choices if choice.lower() not in block.contents.values]
        return nearest(value.key, choices, NEAR_MISS)

    @cached_property
    def _command_names(self) -> list[str]:
        return command_names(self.top)

    def _dotted(self, value: Value) -> BrainpyError | None:
        """Make the error for `Train.SGD.maxEpochs=1`, if the key starts with a block's name."""
        path = value.key.split(".")
        for block in opened_blocks(self.top):
            if (first := block.contents.values.get(path[0].lower())) and first.is_block:
                hint = f"write {_override(block, path, value)}"
                return BrainpyError("a key with dots does not reach into a block", value.key_span, hint)
        return None


def _on_command_line(value: Value) -> bool:
    return value.key_span.path == COMMAND_LINE


def in_training(block: Block) -> bool:
    return any(outer.name.lower() == _TRAINING.lower() and outer.parent for outer in block.enclosing())


def _training_settings(block: Block, value: Value) -> list[tuple[str, Option]]:
    """Find the training settings, with their blocks, that a key in or around an SGD block names or abbreviates."""
    key = value.key.lower()
    if not (in_training(block) or "maxepochs" in block.contents.asked):
        return []
    settings = [
        (record.title, each)
        for record in RECORDS
        if record.title.startswith(_TRAINING) and (in_training(block) or "parallel" not in record.title)
        for each in record.declared()
    ]
    exact = [(title, each) for title, each in settings if each.key.lower() == key]
    abbreviated = [(title, each) for title, each in settings if each.key.lower().startswith(key)]
    return exact or (abbreviated if len(key) >= MIN_ABBREVIATION and not value.is_block else [])


def _ignored_names() -> list[str]:
    return [name for _, names, _ in IGNORED_KEYS for name in names]


def _is_ignored(folded_key: str) -> bool:
    return any(folded_key == name.lower() for name in _ignored_names())


def _where_it_belongs(key: str, block: Block) -> str | None:
    homes = [record.title for record in RECORDS for each in record.declared() if each.key.lower() == key.lower()]
    if homes:
        return f"it is a setting of: {', '.join(dict.fromkeys(homes))}"
    asked = block.contents.asked
    last_word = re.split(r"(?<=[a-z])(?=[A-Z])", key)[-1].lower()
    unset_kin = [
        each for folded, each in asked.items() if folded.endswith(last_word) and folded not in block.contents.values
    ]
    if len(unset_kin) == 1 and not nearest(key, asked.values(), NEAR_MISS):
        return f"did you mean '{unset_kin[0]}'?"
    return suggest(key, asked.values())


def opened_blocks(block: Block) -> Iterator[Block]:
    yield block
    for blocks in block.contents.opened.values():
        for inner in blocks:
            yield from opened_blocks(inner)


def _override(block: Block, path: list[str], value: Value) -> str:
    """Spell the argument that sets the key at `path` below `block`."""
    names = [outer.name for outer in block.enclosing() if outer.name][::-1] + path
    return f'"{"=[".join(names)}={value.parts[-1].string}{"]" * (len(names) - 1)}"'
