//! Every route of the API. Each constant's type has its kind, the parts of its path, its request and its answer.
#![expect(missing_docs, reason = "each route has its summary")]

use serde_json::Value;

use crate::kind::{Delete, Get, Long, Post, Put, Stream};
use crate::route::{admin, member};
use crate::*;

type Vm = (VmId,);
type VmCommand = (VmId, CommandId);
type Session = (SessionId,);

// Leases.
pub const LEASE: Route<Long, (), Lease, VmInfo> = member("/v1/leases", "lease", "Lease a VM").creating();
pub const WARM_UP: Route<Long, (), WarmUp, Warmed> =
    member("/v1/warm-ups", "warmUp", "Have a VM ready for the next five minutes");
pub const LIST_VMS: Route<Get, (), Paging, Page<VmInfo>> =
    member("/v1/vms", "listVms", "List VMs, oldest first");
pub const GET_VM: Route<Get, Vm, Nothing, VmInfo> = member("/v1/vms/{vm}", "getVm", "Show a VM");
pub const REMOVE_VM: Route<Delete, Vm, Nothing, VmInfo> =
    member("/v1/vms/{vm}", "removeVm", "End a VM and delete its files");
pub const GET_VM_LOGS: Route<Get, Vm, Nothing, VmLogs> =
    member("/v1/vms/{vm}/logs", "getVmLogs", "Read a VM's console and its services' logs");
pub const RENEW_LEASE: Route<Post, Vm, Renew, VmInfo> =
    member("/v1/vms/{vm}/renew", "renewLease", "Move a lease's deadline");
pub const CREATE_PREVIEW: Route<Post, Vm, NewPreview, Preview> =
    member("/v1/vms/{vm}/previews", "createPreview", "Make a link to a guest's port");

// Commands and connections.
pub const RUN: Route<Stream, (), Run, Outcome> =
    member("/v1/runs", "run", "Restore a private VM, run a command and discard the VM");
pub const RUN_WHOLE: Route<Post, (), Whole<Run>, Finished> =
    member("/v1/runs", "run", "Restore a private VM, run a command and discard the VM");
pub const EXEC: Route<Stream, Vm, Command, Outcome> =
    member("/v1/vms/{vm}/exec", "exec", "Run a command to its end");
pub const EXEC_WHOLE: Route<Post, Vm, Whole<Command>, Finished> =
    member("/v1/vms/{vm}/exec", "exec", "Run a command to its end");
pub const LIST_COMMANDS: Route<Get, Vm, Paging, Page<CommandInfo>> =
    member("/v1/vms/{vm}/commands", "listCommands", "List commands, running or lately ended");
pub const START_COMMAND: Route<Post, Vm, Command, CommandInfo> =
    member("/v1/vms/{vm}/commands", "startCommand", "Start a detached command").creating();
pub const ATTACH: Route<Stream, VmCommand, Attach, Outcome> =
    member("/v1/vms/{vm}/commands/{command}/attach", "attach", "Follow a command's output");
pub const KILL_COMMAND: Route<Post, VmCommand, Kill, CommandInfo> =
    member("/v1/vms/{vm}/commands/{command}/kill", "killCommand", "Signal a command");
pub const CONNECT: Route<Stream, Vm, Connect, Closed> =
    member("/v1/vms/{vm}/connect", "connect", "Connect to a guest's TCP port");
pub const SSH: Route<Stream, Vm, Ssh, Outcome> =
    member("/v1/vms/{vm}/ssh", "ssh", "Connect to an SSH server in a guest");

// Working trees.
pub const FIND_TREE_BASE: Route<Long, (), FindBase, TreeBase> = member(
    "/v1/trees/bases",
    "findTreeBase",
    "Find the image and the commit that a working tree goes on top of",
);
pub const CREATE_TREE_SESSION: Route<Stream, (), TreeSession, Accepted> =
    member("/v1/trees/sessions", "createTreeSession", "Start a coding session on a working tree");

// A guest's files.
pub const READ_FILE: Route<Get, Vm, GuestPath, Raw> = member("/v1/vms/{vm}/files", "readFile", "Read a file");
pub const WRITE_FILE: Route<Put, Vm, GuestPath, FileEntry> =
    member("/v1/vms/{vm}/files", "writeFile", "Write a file, making the folders above it");
pub const REMOVE_FILE: Route<Delete, Vm, GuestPath, ()> =
    member("/v1/vms/{vm}/files", "removeFile", "Remove a file or a whole folder");
pub const STAT_FILE: Route<Get, Vm, GuestPath, FileEntry> =
    member("/v1/vms/{vm}/stat", "statFile", "Describe a file or a folder");
pub const LIST_FOLDER: Route<Get, Vm, Listing, Page<FileEntry>> =
    member("/v1/vms/{vm}/folders", "listFolder", "List a folder, in order of paths");
pub const MAKE_FOLDER: Route<Post, Vm, GuestPath, FileEntry> =
    member("/v1/vms/{vm}/folders", "makeFolder", "Make a folder and those above it");
pub const MOVE_FILE: Route<Post, Vm, Move, FileEntry> =
    member("/v1/vms/{vm}/moves", "moveFile", "Move a file or a folder");
pub const UPLOAD: Route<Stream, Vm, Files, ()> =
    member("/v1/vms/{vm}/upload", "upload", "Unpack a tar stream in a guest");
pub const DOWNLOAD: Route<Stream, Vm, Files, ()> =
    member("/v1/vms/{vm}/download", "download", "Fetch a file or a folder as a tar stream");

// Snapshots, forks and pauses.
pub const LIST_SNAPSHOTS: Route<Get, (), Paging, Page<SnapshotInfo>> =
    member("/v1/snapshots", "listSnapshots", "List snapshots, oldest first");
pub const GET_SNAPSHOT: Route<Get, (SnapshotId,), Nothing, SnapshotInfo> =
    member("/v1/snapshots/{snapshot}", "getSnapshot", "Show a snapshot");
pub const REMOVE_SNAPSHOT: Route<Delete, (SnapshotId,), Nothing, SnapshotId> =
    member("/v1/snapshots/{snapshot}", "removeSnapshot", "Remove a snapshot");
pub const SNAPSHOT_VM: Route<Long, Vm, Nothing, SnapshotInfo> =
    member("/v1/vms/{vm}/snapshot", "snapshotVm", "Store a VM while it runs on").creating();
pub const FORK_VM: Route<Long, Vm, Fork, Vec<VmInfo>> =
    member("/v1/vms/{vm}/fork", "forkVm", "Lease copies of a VM").creating();
pub const PAUSE_VM: Route<Long, Vm, Nothing, VmInfo> =
    member("/v1/vms/{vm}/pause", "pauseVm", "Store a VM and end its process");
pub const RESUME_VM: Route<Long, Vm, Resume, VmInfo> =
    member("/v1/vms/{vm}/resume", "resumeVm", "Let a paused VM go on, or boot a stopped one");
pub const ROLL_BACK_VM: Route<Long, Vm, Rollback, RolledBack> =
    member("/v1/vms/{vm}/rollback", "rollBackVm", "Put a VM back to a snapshot").creating();

// Images, builds and schedules.
pub const LIST_IMAGES: Route<Get, (), Paging, Page<ImageInfo>> =
    member("/v1/images", "listImages", "List images");
pub const GET_IMAGE: Route<Get, (Reference,), Nothing, ImageInfo> =
    member("/v1/images/{image}", "getImage", "Show an image, or NAME@N for one generation");
pub const REMOVE_IMAGE: Route<Delete, (Name,), Nothing, ImageInfo> =
    admin("/v1/images/{image}", "removeImage", "Remove an image");
pub const GET_BUILD_LOG: Route<Get, (Reference,), Nothing, BuildLog> =
    member("/v1/images/{image}/logs", "getBuildLog", "Read a build's log");
pub const ROLL_BACK_IMAGE: Route<Post, (Reference,), Nothing, ImageInfo> =
    admin("/v1/images/{image}/rollback", "rollBackImage", "Hold an image at an earlier generation");
pub const RELEASE_IMAGE: Route<Post, (Name,), Nothing, ImageInfo> =
    admin("/v1/images/{image}/release", "releaseImage", "End a rollback's hold");
pub const GET_IMAGE_USES: Route<Get, (Name,), Nothing, ImageUses> =
    admin("/v1/images/{image}/uses", "getImageUses", "Count what uses an image");
pub const LIST_RUNNING_BUILDS: Route<Get, (), Paging, Page<RunningBuild>> =
    member("/v1/running-builds", "listRunningBuilds", "List the builds that are under way");
pub const START_BUILD: Route<Post, (), StartBuild, RunningBuild> =
    member("/v1/running-builds", "startBuild", "Start a build that goes on without its caller").creating();
pub const REBUILD: Route<Post, (Name,), Rebuild, RunningBuild> =
    admin("/v1/images/{image}/rebuild", "rebuild", "Start a build like an image's last").creating();
pub const FOLLOW_BUILD: Route<Stream, (Name,), Nothing, Option<Attempt>> =
    member("/v1/images/{image}/follow", "followBuild", "Follow a build's log from its start to its end");
pub const CANCEL_BUILD: Route<Post, (Name,), Nothing, Option<Attempt>> =
    member("/v1/images/{image}/cancel", "cancelBuild", "End the build that is under way");
pub const SCHEDULE_IMAGE: Route<Post, (Name,), Interval, ScheduleInfo> =
    admin("/v1/images/{image}/schedule", "scheduleImage", "Repeat an image's last build by the clock");
pub const LIST_FAILED_BUILDS: Route<Get, (), Paging, Page<FailedBuild>> =
    member("/v1/failed-builds", "listFailedBuilds", "List the first builds that failed");
pub const FORGET_FAILED_BUILD: Route<Delete, (Name,), Nothing, ()> =
    admin("/v1/failed-builds/{image}", "forgetFailedBuild", "Forget a first build that failed");
pub const LIST_SCHEDULES: Route<Get, (), Paging, Page<ScheduleInfo>> =
    admin("/v1/schedules", "listSchedules", "List schedules");
pub const SCHEDULE: Route<Post, (), NewSchedule, ScheduleInfo> =
    admin("/v1/schedules", "schedule", "Rebuild an image by the clock").creating();
pub const UNSCHEDULE: Route<Delete, (Name,), Nothing, ()> =
    admin("/v1/schedules/{image}", "unschedule", "Remove a schedule");
pub const BUILD: Route<Long, (), Build, Built> =
    member("/v1/builds", "build", "Bring a repository's image up to date").creating();
pub const REFRESH: Route<Long, (), Refresh, Vec<Refreshed>> =
    admin("/v1/refreshes", "refresh", "Bring images up to date once");

// Sessions.
pub const LIST_SESSIONS: Route<Get, (), SessionListing, Page<SessionInfo>> =
    member("/v1/sessions", "listSessions", "List, search and filter sessions");
pub const CREATE_SESSION: Route<Post, (), NewSession, Accepted> =
    member("/v1/sessions", "createSession", "Start a coding session").creating();
pub const GET_SESSION: Route<Get, Session, Nothing, SessionInfo> =
    member("/v1/sessions/{session}", "getSession", "Show a session");
pub const REMOVE_SESSION: Route<Delete, Session, Nothing, SessionInfo> =
    member("/v1/sessions/{session}", "removeSession", "Delete a session, its VM and its snapshots");
pub const PROMPT: Route<Post, Session, NewPrompt, Accepted> =
    member("/v1/sessions/{session}/prompts", "prompt", "Add a prompt to the queue").creating();
pub const SHARE_SESSION: Route<Post, Session, Sharing, Sharing> =
    member("/v1/sessions/{session}/sharing", "shareSession", "Share a session, or make it private");
pub const GET_SHARING: Route<Get, Session, Nothing, SessionAccess> =
    member("/v1/sessions/{session}/sharing", "getSharing", "Whose a session is, and whether it is shared");
pub const CANCEL_TURN: Route<Post, Session, Nothing, SessionInfo> =
    member("/v1/sessions/{session}/cancel", "cancelTurn", "End the turn that is under way");
pub const WITHDRAW_PROMPT: Route<Post, Session, Withdraw, SessionInfo> =
    member("/v1/sessions/{session}/withdraw", "withdrawPrompt", "Take a prompt out of the queue");
pub const EDIT_PROMPT: Route<Post, Session, EditPrompt, SessionInfo> =
    member("/v1/sessions/{session}/edit", "editPrompt", "Change a prompt that is in the queue");
pub const RETRY_TURN: Route<Post, Session, RetryTurn, Accepted> =
    member("/v1/sessions/{session}/retry", "retryTurn", "Ask again what an unfinished turn was asked")
        .creating();
pub const REWIND_SESSION: Route<Post, Session, AtTurn, SessionInfo> =
    member("/v1/sessions/{session}/rewind", "rewindSession", "Go back to the end of a turn");
pub const FORK_SESSION: Route<Post, Session, AtTurn, SessionInfo> =
    member("/v1/sessions/{session}/fork", "forkSession", "Copy a session").creating();
pub const CLOSE_SESSION: Route<Post, Session, Nothing, SessionInfo> =
    member("/v1/sessions/{session}/close", "closeSession", "End a session and give up its VM");
pub const DIFF_SESSION: Route<Post, Session, Caller, Raw> =
    member("/v1/sessions/{session}/diff", "diffSession", "All that it has changed");
pub const GET_CHANGED_FILES: Route<Get, Session, Nothing, ChangedFiles> = member(
    "/v1/sessions/{session}/changed-files",
    "getChangedFiles",
    "All that it has changed, file by file",
);
pub const GET_ARTIFACT: Route<Get, (SessionId, String), Nothing, Raw> =
    member("/v1/sessions/{session}/artifacts/{name}", "getArtifact", "A picture or a video");
pub const LIST_EVENTS: Route<Get, Session, Paging, Page<RawEvent>> = member(
    "/v1/sessions/{session}/events",
    "listEvents",
    "List a session's events. The cursor is the position of the last one that the client has",
);
pub const WATCH: Route<Stream, Session, Watch, SessionInfo> =
    member("/v1/sessions/{session}/watch", "watch", "Follow a session's events");
pub const GET_FEED: Route<Get, Session, FeedStart, Raw> =
    member("/v1/sessions/{session}/feed", "getFeed", "Follow a session's events until it is closed");
pub const TERMINAL: Route<Stream, Session, TerminalSize, Outcome> =
    member("/v1/sessions/{session}/terminal", "terminal", "Open a shell in a session's VM");
pub const GET_SESSION_PORTS: Route<Get, Session, Nothing, Listening> =
    member("/v1/sessions/{session}/ports", "getSessionPorts", "The ports that listen in its VM");
pub const PREVIEW_SESSION: Route<Post, Session, NewPreview, Preview> =
    member("/v1/sessions/{session}/previews", "previewSession", "Make a link to a port of its VM");
pub const OPEN_EDITOR: Route<Post, Session, Nothing, Preview> =
    member("/v1/sessions/{session}/editor", "openEditor", "Start code-server in its VM, and link to it");

// Automations.
pub const LIST_AUTOMATIONS: Route<Get, (), Paging, Page<AutomationInfo>> =
    admin("/v1/automations", "listAutomations", "List automations");
pub const RUN_AUTOMATION: Route<Post, (Name,), NewRun, RunInfo> =
    admin("/v1/automations/{name}/runs", "runAutomation", "Run one now, past its filter").creating();
pub const LIST_AUTOMATION_RUNS: Route<Get, (), RunListing, Page<RunInfo>> =
    admin("/v1/automation-runs", "listAutomationRuns", "List runs, newest first");
pub const RETRY_RUN: Route<Post, (SessionId,), Nothing, RunInfo> = admin(
    "/v1/automation-runs/{run}/retry",
    "retryRun",
    "Queue a failed or skipped run's event again. A second call returns the same new run",
);
pub const LIST_DELIVERIES: Route<Get, (), DeliveryListing, Page<DeliveryInfo>> =
    admin("/v1/deliveries", "listDeliveries", "List the webhooks that have arrived, newest first");

// Tokens, logins, secrets and memories. Making a token takes no idempotency key, whose stored result would hold the secret.
pub const GET_IDENTITY: Route<Get, (), Nothing, Identity> =
    member("/v1/me", "getIdentity", "Show the caller");
pub const LIST_TOKENS: Route<Get, (), Paging, Page<ListedToken>> =
    admin("/v1/tokens", "listTokens", "List tokens, without their secrets");
pub const CREATE_TOKEN: Route<Post, (), NewToken, IssuedToken> =
    admin("/v1/tokens", "createToken", "Make a token");
pub const REVOKE_TOKEN: Route<Delete, (TokenId,), Nothing, TokenInfo> =
    admin("/v1/tokens/{token}", "revokeToken", "Revoke a token");
pub const LIST_USERS: Route<Get, (), Paging, Page<UserInfo>> =
    admin("/v1/users", "listUsers", "List users, with what each has");
pub const SIGN_OUT_USER: Route<Post, (User,), Nothing, Vec<TokenInfo>> = admin(
    "/v1/users/{user}/sign-out",
    "signOutUser",
    "Revoke all of a user's tokens, and sign their browsers out",
);
pub const LOGIN: Route<Long, (), SignIn, LoginInfo> =
    member("/v1/logins", "login", "Sign in to a forge. Signing in with a code needs the WebSocket");
pub const LOGOUT: Route<Post, (), SignIn, ()> = member("/v1/logouts", "logout", "Forget a forge's token");
pub const LIST_FORGE_ACCOUNTS: Route<Get, (), Paging, Page<ForgeAccount>> =
    member("/v1/me/forges", "listForgeAccounts", "List the forges, with the caller's account on each");
pub const GET_MODEL_SETUP: Route<Get, (), Nothing, ModelSetup> =
    admin("/v1/model-setup", "getModelSetup", "Show which providers have a key, and the offered models");
pub const SET_PROVIDER_KEY: Route<Post, (), SetProviderKey, ModelSetup> =
    admin("/v1/model-setup/keys", "setProviderKey", "Store or remove a provider's key");
pub const OFFER_MODELS: Route<Post, (), OfferModels, ModelSetup> =
    admin("/v1/model-setup/models", "offerModels", "Choose the models to offer, and the default");
pub const TRY_MODEL: Route<Post, (), TryModel, TriedModel> =
    admin("/v1/model-setup/trials", "tryModel", "Have a model make one tool call");
pub const LIST_SECRETS: Route<Get, (), Paging, Page<SecretInfo>> =
    admin("/v1/secrets", "listSecrets", "List secrets, without their values");
pub const SET_SECRET: Route<Post, (), SetSecret, Option<SecretInfo>> =
    admin("/v1/secrets", "setSecret", "Set or remove a repository's secret");
pub const LIST_MEMORIES: Route<Get, (), MemoryListing, Page<MemoryInfo>> =
    member("/v1/memories", "listMemories", "List memories and proposals");
pub const LIST_MEMORY_FOLDERS: Route<Get, (), Paging, Page<MemoryFolder>> =
    member("/v1/memory-folders", "listMemoryFolders", "List the folders of the caller's memories");
pub const SET_MEMORY: Route<Post, (), SetMemory, ()> =
    member("/v1/memories", "setMemory", "Write or remove a memory");
pub const APPROVE_MEMORY: Route<Post, (ProposalId,), Approval, MemoryInfo> =
    member("/v1/memories/{proposal}/approve", "approveMemory", "Carry out a proposal");
pub const REJECT_MEMORY: Route<Post, (ProposalId,), Nothing, MemoryInfo> =
    member("/v1/memories/{proposal}/reject", "rejectMemory", "Drop a proposal");
pub const UNDO_DECISION: Route<Post, (ProposalId,), Nothing, MemoryInfo> =
    member("/v1/memories/{proposal}/undo", "undoDecision", "Take back an approval or a rejection");

// Disks and the store.
pub const LIST_DISKS: Route<Get, (), Paging, Page<Disk>> = admin("/v1/disks", "listDisks", "List disks");
pub const GET_DISK: Route<Get, (Reference,), Nothing, Disk> =
    admin("/v1/disks/{disk}", "getDisk", "Show a disk, or an image's");
pub const REMOVE_DISK: Route<Delete, (Name,), Nothing, Disk> =
    admin("/v1/disks/{disk}", "removeDisk", "Remove a disk");
pub const REMOVE_UNREADABLE: Route<Delete, (String,), Nothing, ()> = admin(
    "/v1/store/unreadable/{record}",
    "removeUnreadable",
    "Remove a VM, an image or a disk whose record is damaged",
);
pub const GET_STORE_STATS: Route<Get, (), Nothing, StoreStats> =
    admin("/v1/store/stats", "getStoreStats", "Measure the store");
pub const RESOLVE_MANIFEST: Route<Post, (String,), Nothing, Value> = admin(
    "/v1/store/manifests/{manifest}/resolve",
    "resolveManifest",
    "Let a process on the host read a disk",
);
pub const CHECK_NAME: Route<Post, (), Naming, ()> =
    admin("/v1/store/check-name", "checkName", "Fail if a new disk could not have this name");
pub const IMPORT_DISK: Route<Stream, (), Import, Disk> =
    admin("/v1/store/import", "importDisk", "Store a raw or qcow2 image");
pub const EXPORT_DISK: Route<Stream, (), Export, Disk> =
    admin("/v1/store/export", "exportDisk", "Send a disk as a raw image");
pub const APPLY_DIFF: Route<Stream, (), Apply, Disk> =
    admin("/v1/store/apply", "applyDiff", "Make a disk from a diff");
pub const COMMIT_OVERLAY: Route<Stream, (), Commit, Disk> =
    admin("/v1/store/commit", "commitOverlay", "Store a served overlay");
pub const DIFF_DISKS: Route<Stream, (), Diff, Diffed> =
    admin("/v1/store/diff", "diffDisks", "Send the diff between two disks");
pub const COLLECT: Route<Long, (), Collect, Swept> =
    admin("/v1/store/gc", "collect", "Free what nothing needs");
pub const COLLECT_REMOTE: Route<Long, (), CollectRemote, RemoteSweep> =
    admin("/v1/store/gc-remote", "collectRemote", "Free what no name at a remote needs");
pub const VERIFY: Route<Long, (), Verify, Health> =
    admin("/v1/store/verify", "verify", "Read everything, and name what is damaged");
pub const PUSH: Route<Long, (), Push, Transfer> =
    admin("/v1/store/push", "push", "Send a disk or an image to a remote");
pub const PULL: Route<Long, (), Pull, Transfer> =
    admin("/v1/store/pull", "pull", "Fetch a disk or an image from a remote");
pub const BACK_UP: Route<Long, (), NewBackup, BackupInfo> =
    admin("/v1/backups", "backUp", "Copy all that a single host has into a folder");

// Hosts, and running the daemon.
pub const LIST_HOSTS: Route<Get, (), Paging, Page<HostInfo>> =
    admin("/v1/hosts", "listHosts", "List the fleet's hosts, or the single host");
pub const REMOVE_HOST: Route<Delete, (String,), Nothing, HostInfo> =
    admin("/v1/hosts/{host}", "removeHost", "Forget a host that is lost or has stopped");
pub const DRAIN_HOST: Route<Post, (String,), Drain, Drained> =
    admin("/v1/hosts/{host}/drain", "drainHost", "Move all work off a host, or let it take work again");
pub const CHANGES: Route<Stream, (), Nothing, ()> =
    member("/v1/changes", "changes", "Follow what changes, and the daemon's health");
pub const GET_STATUS: Route<Get, (), Nothing, Status> = member("/v1/status", "getStatus", "Show the daemon");
pub const GET_OVERVIEW: Route<Get, (), OverviewQuery, Overview> =
    admin("/v1/overview", "getOverview", "The host's figures");
pub const SHUT_DOWN: Route<Post, (), Shutdown, ()> = admin("/v1/shutdown", "shutDown", "Stop the daemon");
pub const LIST_AUDIT: Route<Get, (), AuditListing, Page<Audited>> =
    admin("/v1/audit", "listAudit", "Read the audit log, newest first");
pub const GET_METRICS: Route<Get, (), Nothing, Raw> =
    admin("/metrics", "getMetrics", "Figures for Prometheus");
