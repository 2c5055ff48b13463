"""Random data with the structure of each of a federation's datasets."""

from legation.data.dummy import DummyShardDescriptor
from legation.shards import Shards
from legation_shared.data.descriptor import ShardDataset
from legation_shared.data.survey import Survey
from legation_shared.errors import AccessDenied, NotFound, choices


class DummyShard(DummyShardDescriptor):
    """Made by `Federation.dummy_shard`."""

    def __init__(self, shards: Shards, size: int) -> None:
        candidates = [shards[name] for name in shards.select(None)]
        model = next((shard for shard in candidates if shard.structure), candidates[0])
        super().__init__(model.sample_shape, model.target_shape, size, 0, model.structure, list(model.free_fields))
        self._shards = shards

    def get_dataset(self, dataset_type: str = "train") -> ShardDataset:
        surveys = self._surveys(dataset_type)
        structure = next((survey.structure for survey in surveys if survey.structure), None)
        free = sorted({path for survey in surveys for path in survey.free_fields})
        shapes = self.sample_shape, self.target_shape
        return DummyShardDescriptor(*shapes, self.size, self.seed, structure, free).get_dataset(dataset_type)

    def _surveys(self, name: str) -> list[Survey]:
        found = [survey for site in self._shards if (survey := self._shards.survey(site, name))]
        if not found:
            known = sorted({known for shard in self._shards.values() for known in shard.sizes})
            raise NotFound(
                f'No site has reported a dataset "{name}", so its structure is unknown. {choices(name, known)}'
            )
        if not (named := [survey for survey in found if not survey.names_withheld]):
            raise AccessDenied(
                f'The names of the fields of "{name}" come from the sites\' files, so only users who may stream are '
                "told them. An operator publishes them by writing them in the config, as columns, features or sample."
            )
        return named
