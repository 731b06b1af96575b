"""Runs a text through the splitter and the segment builder."""

from tokenwire_router.speech.preprocess.blocks import BlockFilter
from tokenwire_router.speech.preprocess.segments import SegmentBuilder
from tokenwire_router.speech.preprocess.sentences import SentenceSplitter


def split(*parts):
    splitter = SentenceSplitter()
    return [*(sentence for part in parts for sentence in splitter.feed(part)), *splitter.finish()]


def build(builder, sentences):
    blocks = BlockFilter()
    settled = [each for sentence in sentences for each in blocks.feed(sentence)]
    return [builder.build(*each) for each in [*settled, *blocks.finish()]]


def segments_of(text, normalize=True, **model):
    segments = build(SegmentBuilder(normalize=normalize, **model), split(text))
    return [segment for segment in segments if segment.words]


def spoken(text, normalize=True, **model):
    return [segment.words for segment in segments_of(text, normalize, **model)]


def table(rows):
    """From rows of "written => said"."""
    return [tuple(row.strip().split(" => ")) for row in rows.strip().splitlines()]
