"""Reads a compiled BPF object, to find what a kernel that cannot be run would make of it."""

import json
import struct
from collections import namedtuple

from .environment import need_program
from .processes import run

Section = namedtuple("Section", "name kind flags address offset size link info align item_size")
Symbol = namedtuple("Symbol", "name info other section value size")
Instruction = namedtuple("Instruction", "code target source offset value symbol")

EXECUTABLE, SYMBOLS, RELOCATIONS, FUNCTION = 4, 2, 9, 2
CALL, EXIT, JUMP, WIDE_LOAD, MOVE, ADD, SET = 0x85, 0x95, 0x05, 0x18, 0xbf, 0x07, (0xb4, 0xb7)
LOAD, STORES, ARITHMETIC, STACK_POINTER = 1, (2, 3), (4, 7), 10
WIDTHS = {0: 4, 8: 2, 16: 1, 24: 8}
FILLING_HELPERS = range(112, 116)  # probe_read_user and its kin
# By helper, each argument that it reads, and the argument or the part of a map that has the size.
READ_BY_HELPER = {1: {2: "key"}, 2: {2: "key", 3: "value"}, 3: {2: "key"}, 25: {4: 5},
                  87: {2: "value"}, 127: {2: 3}, 130: {2: 3}}


class BpfObject:
    def __init__(self, path):
        self._data = path.read_bytes()
        (start,) = struct.unpack_from("Q", self._data, 0x28)
        count, names = struct.unpack_from("HH", self._data, 0x3c)
        self._sections = [Section(*each) for each in
                          struct.iter_unpack("IIQQQQIIQQ", self._data[start:start + 64 * count])]
        (table,) = (section for section in self._sections if section.kind == SYMBOLS)
        symbols = [Symbol(self._text(table.link, name), *rest)
                   for name, *rest in self._items(table, "IBBHQQ")]
        named = {(section.info, place): symbols[info >> 32].name for section in self._sections
                 if section.kind == RELOCATIONS for place, info in self._items(section, "QQ")}

        self.sections = {self._text(names, section.name) for section in self._sections
                         if section.flags & EXECUTABLE}
        self.kernel_functions = {each.name for each in symbols if each.name and not each.section}
        self.functions = {
            each.name: [self._instruction(each.section, place, named)
                        for place in range(each.value, each.value + each.size, 8)]
            for each in symbols if each.info & 15 == FUNCTION}

        dump = run(need_program("bpftool"), "--json", "btf", "dump", "file", path).stdout
        self._types = {each["id"]: each for each in json.loads(dump)["types"]}
        (maps,) = (each["vars"] for each in self._types.values() if each["name"] == ".maps")
        self.maps = {self._inner(each)["name"]: self._map(self._inner(each)) for each in maps}

    def _text(self, section, offset):
        start = self._sections[section].offset + offset
        return self._data[start:self._data.index(0, start)].decode()

    def _items(self, section, layout):
        return struct.iter_unpack(layout, self._data[section.offset:section.offset + section.size])

    def _instruction(self, section, place, named):
        code, registers, offset, value = struct.unpack_from(
            "BBhi", self._data, self._sections[section].offset + place)
        return Instruction(code, registers & 15, registers >> 4, offset, value,
                           named.get((section, place)))

    def _inner(self, kind):
        return self._types[kind["type_id"]]

    def _size(self, kind):
        return kind.get("size") or (8 if kind["kind"] == "PTR" else
                                    self._size(self._inner(kind)) * kind.get("nr_elems", 1))

    def _map(self, variable):
        """A number in a map's definition is the length of an array that a member points to."""
        found = {}
        for member in self._inner(variable)["members"]:
            if member["name"] in ("key", "value"):
                found[member["name"]] = self._size(self._inner(self._inner(member)))
            elif member["name"] != "values":
                found[member["name"].removesuffix("_size")] = \
                    self._inner(self._inner(member))["nr_elems"]
        return found

    def _sizes_read(self, call, known):
        """By register, how much a call reads of what that points to."""
        if call.source == 0:
            return {register: self.maps.get(known.get(1), {}).get(size, 0)
                    if isinstance(size, str) else known.get(size, (0,))[0]
                    for register, size in READ_BY_HELPER.get(call.value, {}).items()}
        return {register: self._size(self._inner(self._inner(parameter)))
                for each in self._types.values()
                if each["name"] == call.symbol and each.get("linkage") == "global"
                for register, parameter in enumerate(self._inner(each)["params"], 1)
                if self._inner(parameter)["kind"] == "PTR"}

    def _step(self, each, written, known):
        """Gives the bytes of the stack that it reads. A register is known as a place on the stack,
        a map's name or (a constant,)."""
        def span(register, size, offset=0):
            start = known.get(register)
            return set(range(start + offset, start + offset + size)) \
                if isinstance(start, int) else set()

        kind, read, result = each.code & 7, set(), None
        if each.code == CALL:
            for register, size in self._sizes_read(each, known).items():
                read |= span(register, size)
            if each.source == 0 and each.value in FILLING_HELPERS:
                written |= span(1, known.get(2, (0,))[0])
            for register in range(6):
                known.pop(register, None)
        elif kind in STORES:
            written |= span(each.target, WIDTHS[each.code & 24], each.offset)
        elif kind in (LOAD, *ARITHMETIC) or each.code == WIDE_LOAD:
            if kind == LOAD:
                read = span(each.source, WIDTHS[each.code & 24], each.offset)
            elif each.code == ADD and isinstance(known.get(each.target), int):
                result = known[each.target] + each.value
            elif each.code in (MOVE, WIDE_LOAD, *SET):
                result = {MOVE: known.get(each.source), WIDE_LOAD: each.symbol}.get(
                    each.code, (each.value,))
            known[each.target] = result
            if result is None:
                del known[each.target]
        return read

    def reads_unwritten_stack(self, function):
        """On some path. Verifiers refused that until Linux 6.3 and its backports."""
        code = self.functions[function]
        states, pending = {0: (set(), {STACK_POINTER: 0})}, [0]
        while pending:
            index = pending.pop()
            each, written, known = code[index], set(states[index][0]), dict(states[index][1])
            if not self._step(each, written, known) <= written:
                return True
            jumps = each.code & 7 in (5, 6) and each.code not in (CALL, EXIT)
            following = [] if each.code in (EXIT, JUMP) else [index + 1 + (each.code == WIDE_LOAD)]
            for after in following + [index + 1 + each.offset] * jumps:
                before = states.get(after, (written, known))
                merged = before[0] & written, dict(before[1].items() & known.items())
                if states.get(after) != merged:
                    states[after] = merged
                    pending.append(after)
        return False
