"""A sweep's folder: a list of its members, and a run folder for each."""

from metaprox.store.buckets import publish
from metaprox.store.folder import FORMAT_VERSION, Folder, Json
from metaprox.store.run_folder import RunFolder


class SweepFolder(Folder):
    """The files of one sweep. A member is one run of it."""

    def members(self) -> dict[str, Json]:
        """By name, each member's values in the grid. It is empty if this is no sweep."""
        return (self.read_versioned("sweep.json") or {}).get("members", {})

    def add_members(self, members: dict[str, Json]) -> None:
        """Lists these too."""
        listed = self.members() | members
        self.write("sweep.json", {"format_version": FORMAT_VERSION, "members": listed})
        publish(self.path)

    def run(self, name: str) -> RunFolder:
        """A member's folder, which need not exist yet."""
        return RunFolder(self.path / name)
