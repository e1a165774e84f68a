"""Builds the service of each capability. A new capability needs one line here, and no other wiring."""

from functools import cached_property
from typing import TYPE_CHECKING

from attune.common.background.pacer import Pacer
from attune.config import Settings
from attune.server.approvals.opening import ApprovalOpener
from attune.server.approvals.service import Approvals
from attune.server.audit.service import AuditTrail
from attune.server.automation.events.service import EventLog
from attune.server.automation.matching.decider import Decider
from attune.server.automation.matching.firing import Firing
from attune.server.automation.matching.intake import Intake
from attune.server.automation.matching.matcher import Matcher
from attune.server.automation.matching.slow_calls import SlowCalls
from attune.server.automation.matching.trials import Trials
from attune.server.automation.monitoring.service import AutomationMonitor
from attune.server.automation.notifiers.service import Notifiers
from attune.server.automation.rules.installer import RuleInstaller
from attune.server.automation.rules.service import Rules
from attune.server.automation.sensors import store as sensor_store
from attune.server.automation.sensors.reports import SensorReports
from attune.server.automation.sensors.service import Sensors
from attune.server.automation.sensors.triggers import TriggerFeed
from attune.server.automation.stackstorm.evaluator import StackStormEvaluator
from attune.server.automation.triggers.endings import Endings
from attune.server.automation.triggers.schedules import Schedules
from attune.server.automation.waits.service import EventWaits
from attune.server.automation.webhooks.service import WebhookSecrets
from attune.server.catalog.config_service import PackConfigs
from attune.server.catalog.configs import ConfigStore
from attune.server.catalog.installer import PackInstaller
from attune.server.catalog.service import Catalog
from attune.server.catalog.template_context import TemplateContexts
from attune.server.catalog.versions import PackVersions
from attune.server.datastore.service import Change, Datastore
from attune.server.db.database import Database
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.db.wakeups import Wakeups
from attune.server.engine.artifacts.external_store import ExternalArtifactStore
from attune.server.engine.artifacts.service import Artifacts
from attune.server.engine.feed.service import Feed
from attune.server.engine.histories.service import Histories
from attune.server.engine.lifecycle.reports import Reports
from attune.server.engine.records.large_records import Room
from attune.server.engine.records.service import Records
from attune.server.engine.reruns.service import Reruns
from attune.server.engine.submit.service import Executions
from attune.server.engine.workers.service import Workers
from attune.server.engine.workflows.adoption import Adoptions
from attune.server.engine.workflows.calls.adding import EntryAdder
from attune.server.engine.workflows.calls.answers import EntryReader
from attune.server.engine.workflows.calls.lookups import Lookups
from attune.server.engine.workflows.calls.service import WorkflowCalls
from attune.server.engine.workflows.calls.waiting import EntryWaiter
from attune.server.engine.workflows.lost_key import fail_unreadable_workflows
from attune.server.engine.workflows.sealing import HistoryKeys
from attune.server.engine.workflows.steps import StepPreparer
from attune.server.environments.service import Environments
from attune.server.keys.rotation import Rotation
from attune.server.keys.service import KeyManager
from attune.server.leadership import store as lease
from attune.server.operations.service import Operations
from attune.server.pause.service import Pauses
from attune.server.retention.service import Retention
from attune.server.retention.store import delete_records
from attune.server.secrets.service import Secrets
from attune.server.sessions.service import Sessions
from attune.server.statistics.service import Statistics
from attune.server.tokens.service import Tokens

if TYPE_CHECKING:
    from attune.server.automation.notifiers.messages.messenger import Messenger
    from attune.server.automation.sensors.reconciler import Reconciler
    from attune.server.automation.stackstorm.endings import StackStormEndings
    from attune.server.automation.stackstorm.webhooks import StackStormWebhooks
    from attune.server.automation.webhooks.receiver import WebhookReceiver
    from attune.server.engine.search.service import Search
    from attune.server.sso.logins import Logins
    from attune.server.sso.service import SingleSignOn


class Services:
    """The services of one process, each built with those that it depends on. Only a server fires rules."""

    def __init__(self, database: Database, wakeups: Wakeups, settings: Settings, is_server: bool = False) -> None:
        self._database = database
        self._settings = settings
        self._is_server = is_server
        self.limits = settings.limits
        self.public_url = settings.server.public_url
        self.pacer = Pacer()
        self.room = Room()
        self.key_manager = KeyManager(settings)
        self.rotation = Rotation(database, self.key_manager, fail_unreadable_workflows)
        self.audit = AuditTrail(database)
        self.environments = Environments(database)
        self.statistics = Statistics(database)
        self.datastore = Datastore(database, self.key_manager, settings.limits, self._tell_rules_of_entry)

        self._configs = configs = ConfigStore(self.key_manager)
        versions = PackVersions(database)
        self.catalog = Catalog(database, versions, configs)
        self.pack_configs = PackConfigs(database, self.catalog, configs)
        self.template_contexts = TemplateContexts(configs, self.datastore, settings.limits)

        self.secrets = Secrets(database, self.key_manager, self.catalog)
        self.tokens = Tokens(database, self.environments, self.catalog)
        self.sessions = Sessions(database, self.tokens, self.environments)

        self._external_store = external_store = ExternalArtifactStore(database, settings.artifacts.store)
        self.records = Records(database, wakeups, self.pacer, self.room, self.key_manager)
        self.executions = Executions(
            database, wakeups, self.records, self.catalog, self.template_contexts, self.key_manager, settings
        )
        self.history_keys = HistoryKeys(self.key_manager)
        steps = StepPreparer(self.environments, versions, self.tokens, self.executions, settings.limits)
        self.histories = Histories(database, self.records)
        self.adoptions = Adoptions(database, self.records)
        self.reruns = Reruns(database, self.records, self.executions, self.history_keys)
        self.feed = Feed(database, wakeups, self.pacer)
        self.operations = Operations(database, wakeups, self.pacer, self.executions, self.key_manager)
        self.artifacts = Artifacts(
            database, wakeups, self.pacer, self.records, external_store, self.key_manager, settings.artifacts_dir
        )
        self.workers = Workers(database, wakeups)
        self.reports = Reports(database, self.key_manager, external_store)
        self.retention = Retention(database, external_store, settings)

        self._slow_calls = slow_calls = SlowCalls()
        self._stackstorm = StackStormEvaluator(database, self.catalog, self.template_contexts, slow_calls, self.limits)
        decider = Decider(
            self.environments, self.catalog, self.records, self.executions, self._stackstorm, slow_calls, self.limits
        )
        firing = Firing(self.executions, self.operations, self.key_manager)
        self.intake = Intake(database, decider, firing, self.key_manager, fires_rules=is_server)
        self.endings = Endings(database, self.intake)
        self.event_waits = EventWaits(database, self.key_manager, self.history_keys, self.endings.catch_up)
        self.approvals = Approvals(database, self.records, self.history_keys, settings)
        approval_opener = ApprovalOpener(self.intake, self.history_keys, self.key_manager)
        entry_reader = EntryReader(self.history_keys, self.key_manager)
        entry_adder = EntryAdder(
            database,
            self.executions,
            steps,
            self.event_waits,
            self.history_keys,
            self.key_manager,
            settings.limits,
            approval_opener.prepare,
            entry_reader,
        )
        entry_waiter = EntryWaiter(database, wakeups, self.event_waits, entry_reader)
        lookups = Lookups(database, steps, self.artifacts)
        self.workflow_calls = WorkflowCalls(
            database, entry_reader, entry_adder, entry_waiter, self.history_keys, settings.limits, lookups
        )
        self.matcher = Matcher(database, decider, firing, self.key_manager)
        self.schedules = Schedules(database, self.intake, self.key_manager)
        self.pauses = Pauses(database, self.schedules, self.endings, bool(settings.message_queue.url))
        rule_installer = RuleInstaller(database, self.catalog, self.key_manager, self.schedules)
        self.installer = PackInstaller(
            database,
            self.catalog,
            versions,
            configs,
            self.key_manager,
            rule_installer,
            sensor_store.replace_of_pack,
            settings.limits,
        )
        self.notifiers = Notifiers(database, self.key_manager, settings)
        self.rules = Rules(database, rule_installer, self.key_manager, self._has_server)
        self.sensors = Sensors(database, self.key_manager, self._has_server)
        self.sensor_reports = SensorReports(database, self.intake, self.key_manager, settings.limits)
        self.trigger_feed = TriggerFeed(database, wakeups)
        self.automation_monitor = AutomationMonitor(database)
        self.webhook_secrets = WebhookSecrets(database, self.key_manager)
        self.trials = Trials(database, decider, rule_installer, self.key_manager, settings.limits)
        self.event_log = EventLog(
            database,
            wakeups,
            self.intake,
            decider,
            self.event_waits,
            self.key_manager,
            settings.limits,
            self._has_server,
        )

    @cached_property
    def search(self) -> "Search":
        """Built when it is first needed, so that other commands do not wait for its modules to be imported."""
        from attune.server.engine.search.service import Search

        return Search(self._database, self.records, self._external_store, self.key_manager, self._is_server)

    # Only a server uses the next ones, so a command does not wait for their modules to be imported.

    @cached_property
    def messenger(self) -> "Messenger":
        from attune.server.automation.notifiers.messages.messenger import Messenger

        return Messenger(
            self._database, self.environments, self.records, self.artifacts, self.executions, self.key_manager
        )

    @cached_property
    def reconciler(self) -> "Reconciler":
        from attune.server.automation.sensors.reconciler import Reconciler

        return Reconciler(self._database, self.intake, self._configs, self.key_manager, delete_records, self._settings)

    @cached_property
    def webhook_receiver(self) -> "WebhookReceiver":
        from attune.server.automation.webhooks.receiver import WebhookReceiver

        return WebhookReceiver(self._database, self.environments, self.intake, self.key_manager, self.limits)

    @cached_property
    def stackstorm_webhooks(self) -> "StackStormWebhooks":
        from attune.server.automation.stackstorm.webhooks import StackStormWebhooks

        return StackStormWebhooks(
            self._database, self.environments, self.tokens, self.intake, self._slow_calls, self.limits
        )

    @cached_property
    def stackstorm_endings(self) -> "StackStormEndings":
        from attune.server.automation.stackstorm.endings import StackStormEndings

        return StackStormEndings(
            self._database,
            self.environments,
            self.records,
            self.artifacts,
            self.intake,
            self._stackstorm,
            self._slow_calls,
            self.key_manager,
            self.limits,
        )

    @cached_property
    def single_sign_on(self) -> "SingleSignOn":
        from attune.server.sso.service import SingleSignOn

        return SingleSignOn(self._database, self.environments, self.audit, self._settings)

    @cached_property
    def logins(self) -> "Logins":
        from attune.server.sso.logins import Logins

        return Logins(self._database, self.single_sign_on)

    def _tell_rules_of_entry(self, tx: WriteTx, change: Change) -> None:
        from attune.server.automation.stackstorm import keys

        keys.insert_events(tx, self.intake, change, self.key_manager.can_encrypt)

    def _has_server(self, tx: ReadTx) -> bool:
        """Tells whether a server is running. On SQLite, a command would be talking to it if one were."""
        return self._is_server or (tx.is_postgres and lease.is_held(tx))
