"""One split of a data set on the hub, or in a copy of its repository. `load_dataset` would download every split."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import cached_property
from glob import escape
from pathlib import Path
from typing import Any

import datasets
import psutil
from datasets.info import DatasetInfosDict
from filelock import FileLock
from huggingface_hub import DatasetCard, HfApi, constants
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from ablation_hooks.errors import UserError, one_line, unknown
from ablation_hooks.runs.files import read_versioned, write_json

_FORMAT = 1
_CARD = "README.md"


class Repository:
    """Its card says which files hold a split. Where it does not, `datasets` finds them."""

    def __init__(self, name: str) -> None:
        self.name, self._is_local = name, Path(name).is_dir()
        self._failure: Exception | None = None

    def read(self, subset: str | None, split: str) -> datasets.Dataset:
        with self._explaining(f"{self.name} ({', '.join(filter(None, [subset, split]))})"):
            splits = self.splits(subset)
            if not splits:
                return datasets.load_dataset(self.name, subset, split=split)
            if split not in splits:
                raise UserError(f"{self.name} has no {split} split. Choose from: {', '.join(splits)}.")
            if not (files := splits[split]):
                raise UserError(f"{self.name} lacks the files of its {split} split in {subset}. Download them too.")
            if not all(name.endswith(".parquet") for name in files):
                chosen = {"data_files": {split: files}, "verification_mode": "no_checks"}
                return datasets.load_dataset(self.name, subset, split=split, **chosen)
            about = DatasetInfosDict.from_dataset_card_data(self._card).get(self._config(subset)["config_name"])
            paths = [escape(str(self._fetched(name))) for name in files]
            return datasets.Dataset.from_parquet(paths, features=about and about.features)

    def splits(self, subset: str | None) -> dict[str, list[str]]:
        """The files of each. Nothing if the card does not name them plainly."""
        config = self._config(subset)
        entries = config.get("data_files")
        if not isinstance(entries, list) or config.keys() - {"config_name", "data_files", "default"}:
            return {}
        patterns = {entry["split"]: entry["path"] for entry in entries if isinstance(entry, dict)}
        return {split: self._matching([each] if isinstance(each, str) else each) for split, each in patterns.items()}

    @property
    def has_subsets(self) -> bool:
        return bool(self._card.get("configs"))

    def _matching(self, patterns: list[str]) -> list[str]:
        files = sorted(self._listing["files"])
        return [
            name
            for pattern in (each.removeprefix("./") for each in patterns)
            for name in files
            if fnmatchcase(name, pattern.replace("**/", "*"))
            and ("**" in pattern or name.count("/") == pattern.count("/"))
        ]

    def _config(self, subset: str | None) -> dict[str, Any]:
        configs = {str(config["config_name"]): config for config in self._card.get("configs") or []}
        if subset and configs and subset not in configs:
            raise UserError(f"{self.name}: {unknown('subset', subset, configs)}")
        usual = [each for name, each in configs.items() if each.get("default") or name == "default" or len(configs) < 2]
        return configs.get(subset, {}) if subset else usual[0] if usual else {}

    @cached_property
    def _card(self) -> Any:
        with self._explaining(self.name):
            return DatasetCard.load(self._fetched(_CARD)).data if _CARD in self._listing["files"] else {}

    @cached_property
    def _listing(self) -> dict[str, Any]:
        """The revision and its files. They are kept in the cache, for the other ranks and for work offline."""
        if self._is_local:
            top = Path(self.name)
            return {"files": [path.relative_to(top).as_posix() for path in top.rglob("[!.]*") if path.is_file()]}
        if not constants.HF_HUB_OFFLINE:
            try:
                with self._lock():
                    if not self._is_listed_in_this_launch():
                        about = HfApi().dataset_info(self.name)
                        files = [sibling.rfilename for sibling in about.siblings or ()]
                        write_json(self._listing_path, {"format": _FORMAT, "revision": about.sha, "files": files})
            except Exception as error:  # The cache may hold all that is needed.
                self._failure = error
        if self._listing_path.is_file():
            return read_versioned(self._listing_path, _FORMAT, "a list of files", {"revision": str, "files": list})
        return {"files": []}

    @property
    def _listing_path(self) -> Path:
        return Path(constants.HF_ASSETS_CACHE, "ablation-hooks", f"{self.name.replace('/', '--')}.json")

    def _lock(self) -> FileLock:
        return FileLock(self._listing_path.with_suffix(".lock"))

    def _is_listed_in_this_launch(self) -> bool:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or not self._listing_path.is_file():
            return False
        return self._listing_path.stat().st_mtime > psutil.Process(os.getppid()).create_time()

    def _fetched(self, name: str) -> Path:
        if self._is_local:
            return Path(self.name, name).absolute()
        where = {"repo_type": "dataset", "revision": self._listing["revision"]}
        with suppress(FileNotFoundError):
            return Path(HfApi().hf_hub_download(self.name, name, local_files_only=True, **where))
        # The first rank to come downloads. For the others it is then in the cache, which costs no request.
        with self._lock():
            return Path(HfApi().hf_hub_download(self.name, name, **where))

    @contextmanager
    def _explaining(self, what: str) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            cause = self._failure or error
            raise UserError(f"Cannot read {what}: {self._explanation(cause)}") from cause

    def _explanation(self, error: Exception) -> str:
        if isinstance(error, GatedRepoError) or "gated" in str(error):
            return "it is gated. Accept its terms on its page on the hub, and run `hf auth login`."
        if isinstance(error, RepositoryNotFoundError):
            return "it is no folder here, and no data set on the hub. Correct the name; if it is private, log in."
        if constants.HF_HUB_OFFLINE and not self._is_local:
            return "HF_HUB_OFFLINE is set, and the cache lacks it. Give --data a copy, or run once with a network."
        cause = one_line(error.__cause__ or error).rstrip(".")
        return f"{cause}. " + ("Fix that copy." if self._is_local else "Check the network, or give --data a copy.")
