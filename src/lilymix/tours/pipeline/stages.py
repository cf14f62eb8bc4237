"""The stages of labelling a video. Each fills columns of the video's stored table, and is redone only if it must be."""

import pyarrow as pa

from lilymix.tours.schema import CROP_HASHES, HASHES

MOTION, FEATURES, FILTERS, ROOMS = STAGES = ("motion", "features", "filters", "rooms")
CODE = "the lilymix version"
# Raise a stage's number with any change to what it computes, so that its stored columns are not mixed with new ones.
VERSIONS = {MOTION: 6, FEATURES: 2, FILTERS: 5, ROOMS: 7}

# The last stage needs no video, and is redone with any other.
COLUMNS = {
    MOTION: (
        "heading",
        "heading_source",
        "bearing",
        "climb",
        "motion",
        "walked",
        "cut_id",
        "field_of_view",
        "fisheye",
        HASHES,
        CROP_HASHES,
    ),
    FEATURES: ("features",),
    FILTERS: ("filter_reason", "boxes", "thumbnail"),
}

# A box's `offset` is that of its centre from the frame's, in halves of the frame's longer side.
BOXES = pa.list_(
    pa.struct([("name", pa.string()), ("score", pa.float32()), ("offset", pa.float32()), ("size", pa.float32())])
)

Columns = dict[str, pa.Array | pa.ChunkedArray]


def missing_stages(columns: Columns) -> list[str]:
    return [*(stage for stage, names in COLUMNS.items() if names[0] not in columns), ROOMS]
