"""Give a number to every spelling of the symbols whose versions matter to a link."""

import numpy as np

from objsmith.columns.arrays import NONE, Ints, is_among, where
from objsmith.columns.strings import StringIndex, Strings, hash_strings
from objsmith.frozen import replace
from objsmith.linker.input.library_graph import LibraryGraph
from objsmith.linker.model.tables import Objects
from objsmith.linker.symbols.names import Names, Spellings


def add_spellings(objects: Objects, names: Names, graph: LibraryGraph, contested: Ints) -> Names:
    """List f, f@V and f@@V for each version V that any file gives to f, if an object has one or f is `contested`."""
    own = list(zip(objects.versioned.base.tolist(), objects.versioned.version.tolist(), strict=True))
    texts = Strings.of([*(base for base, _ in own), *names.index.strings.take(contested).tolist()])
    rows = where(is_among(graph.name, graph.index.find(texts, hash_strings(texts))) & (graph.version != 0))
    versions = np.array(list(graph.number_of_version), object)[graph.version[rows]]
    theirs = zip(graph.index.strings.take(graph.name[rows]).tolist(), versions.tolist(), strict=True)
    row_of_pair = {pair: row for row, pair in enumerate(dict.fromkeys([*own, *theirs]))}

    spelled = [text for base, version in row_of_pair for text in (base, base + b"@" + version, base + b"@@" + version)]
    texts = Strings.of(distinct := list(dict.fromkeys(spelled)))
    numbers = names.index.find(texts, hashes := hash_strings(texts))
    new = where(numbers == NONE)
    numbers[new] = names.count + np.arange(len(new))
    number_of = dict(zip(distinct, numbers.tolist(), strict=True))
    plain, exact, whole = np.array([number_of[text] for text in spelled]).reshape(-1, 3).T
    hashes = np.append(names.hashes, hashes[new])
    return replace(
        names,
        index=StringIndex.of(Strings.concatenate([names.index.strings, texts.take(new)]), hashes),
        hashes=hashes,
        wrapped=np.append(names.wrapped, numbers[new]),
        spellings=Spellings(
            pairs=tuple(row_of_pair),
            plain=plain,
            exact=exact,
            whole=whole,
            of_versioned=np.array([row_of_pair[pair] for pair in own], np.int64),
        ),
    )
