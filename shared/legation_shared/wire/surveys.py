"""Dataset surveys to and from protobuf."""

import json

from legation_protos.v1 import data_pb2 as pb
from legation_shared.data.survey import Survey

DATA_SERVICE = pb.DESCRIPTOR.services_by_name["Data"]


def survey_to_message(name: str, survey: Survey) -> pb.DatasetInfo:
    return pb.DatasetInfo(name=name, **{**vars(survey), "structure": json.dumps(survey.structure)})


def survey_from_message(info: pb.DatasetInfo) -> Survey:
    try:
        structure = json.loads(info.structure)
    except (ValueError, RecursionError):
        structure = None  # one site's bad report must not hide the other sites
    return Survey(
        info.length,
        info.fingerprint,
        structure,
        tuple(info.free_fields),
        info.non_deterministic,
        info.draws,
        info.names_withheld,
        info.columns,
    )
