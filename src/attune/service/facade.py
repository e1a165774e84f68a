from attune.bus import Bus
from attune.config import Settings
from attune.model.caller import Environment
from attune.model.errors import NotFoundError, nearest, shorten
from attune.service.artifacts import Artifacts
from attune.service.catalog import Catalog
from attune.service.configs import Configs
from attune.service.datastore import Datastore
from attune.service.executions import Executions
from attune.service.lookups import Lookups
from attune.service.reports import Reports
from attune.service.retention import Retention
from attune.service.rotation import Rotation
from attune.service.secrets import Secrets
from attune.service.vault import Vault
from attune.service.workers import Workers
from attune.store import environments
from attune.store.database import Database


class Service:
    """All the verbs, by subject."""

    def __init__(self, database: Database, wakeups: Bus, settings: Settings) -> None:
        self.limits = settings.limits
        self.vault = Vault(settings)
        configs = Configs(self.vault)
        self.catalog = Catalog(database, configs, settings.limits)
        self.datastore = Datastore(database, self.vault, settings.limits)
        self.lookups = Lookups(configs, self.datastore, settings.limits)
        self.secrets = Secrets(database, self.vault, self.catalog)
        self.rotation = Rotation(database, self.vault)
        self.executions = Executions(database, wakeups, self.catalog, self.lookups, self.vault, settings)
        self.artifacts = Artifacts(database, wakeups, self.executions, settings.artifacts_dir)
        self.retention = Retention(database, settings)
        self.workers = Workers(database, wakeups)
        self.reports = Reports(database, self.vault)
        self._database = database
        self._environments: dict[str, Environment] = {}

    async def environment(self, name: str) -> Environment:
        if name not in self._environments:
            self._environments = await self._database.read(environments.by_name)
        if name not in self._environments:
            raise NotFoundError(f"There is no environment {shorten(name)!r}.{nearest(name, self._environments)}")
        return self._environments[name]

    async def check_database(self) -> None:
        await self._database.read(environments.by_name)
