//! What a build may draw on. Whoever can push to a repository writes its recipe, and the host fetches what that names.
//!
//! An operator's build may use anything, and its image records what it did use. Every other build gets what is on
//! that record, and what is public.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytesize::ByteSize;
use rewarm_network::MirrorFinder;
use rewarm_project::{MachineSection, SubmoduleRules};
use rewarm_records::Approved;
use rewarm_types::{Source, User};

use crate::workspace::recipe_of;
use crate::{Error, Generation, Result};

/// Whose rights a build has.
#[derive(Clone, Debug)]
pub enum Builder {
    /// An admin asked for it.
    Operator,
    /// A member asked for it, or nobody did.
    Confined(Confinement),
}

/// The rights of a builder who is not trusted.
#[derive(Clone)]
pub struct Confinement {
    /// The member who asked, unless nobody did.
    pub user: Option<User>,
    /// The most vCPUs that a recipe can ask for.
    pub cpus: u8,
    /// The most memory.
    pub memory: ByteSize,
    /// The largest disk.
    pub disk: ByteSize,
    /// The builder's own token for the repository's forge.
    pub token: Option<String>,
}

impl fmt::Debug for Confinement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Confinement").finish_non_exhaustive()
    }
}

impl Builder {
    /// The member who asked, if one did.
    pub(crate) fn member(&self) -> Option<User> {
        if let Self::Confined(own) = self { own.user.clone() } else { None }
    }

    /// How to fetch submodules for an image whose builds have been allowed `approved`.
    pub fn submodule_rules(&self, approved: &Approved) -> SubmoduleRules {
        match self {
            Self::Operator => SubmoduleRules::any(),
            Self::Confined(own) => SubmoduleRules::only(approved.submodules.clone(), own.token.clone()),
        }
    }
}

/// One build's rights, and its record of what it has used.
pub(crate) struct Permit {
    builder: Builder,
    /// What earlier builds were allowed.
    earlier: Approved,
    earlier_size: Option<MachineSection>,
    used: Mutex<Approved>,
    finder: MirrorFinder,
}

impl Permit {
    /// A repository on this host is the operator's own, whoever asks for its build.
    pub(crate) fn new(builder: &Builder, source: &Source, latest: Option<&Generation>) -> Self {
        Self {
            earlier: latest.map(|latest| latest.plan.approved.clone()).unwrap_or_default(),
            earlier_size: latest.and_then(|latest| recipe_of(&latest.plan).ok()).map(|recipe| recipe.machine),
            ..Self::of(if source.is_local() { &Builder::Operator } else { builder })
        }
    }

    /// For a recipe that is the builder's own, and has had no earlier build.
    pub(crate) fn of(builder: &Builder) -> Self {
        Self {
            builder: builder.clone(),
            earlier: Approved::default(),
            earlier_size: None,
            used: Mutex::default(),
            finder: MirrorFinder::default(),
        }
    }

    /// For a build that starts from nothing. An operator's then approves only what it uses itself.
    pub(crate) fn start_afresh(&mut self) {
        if matches!(self.builder, Builder::Operator) {
            self.earlier = Approved::default();
        }
    }

    pub(crate) fn submodule_rules(&self) -> SubmoduleRules {
        self.builder.submodule_rules(&self.earlier)
    }

    pub(crate) fn finder(&self) -> Option<MirrorFinder> {
        matches!(self.builder, Builder::Operator).then(|| self.finder.clone())
    }

    /// Whether the build may read `base` with the host's rights. If so, that goes on the record.
    pub(crate) fn allows_base(&self, base: String) -> bool {
        let is_allowed = matches!(self.builder, Builder::Operator) || self.earlier.bases.contains(&base);
        if is_allowed {
            self.used().bases.insert(base);
        }
        is_allowed
    }

    pub(crate) fn require_base(&self, base: String) -> Result<()> {
        if self.allows_base(base.clone()) { Ok(()) } else { Err(Error::Unapproved(base)) }
    }

    /// A size that the image has already stays allowed.
    pub(crate) fn require_size(&self, wanted: &MachineSection) -> Result<()> {
        let Builder::Confined(limits) = &self.builder else { return Ok(()) };
        let had = |part: fn(&MachineSection) -> u64| self.earlier_size.as_ref().map_or(0, part);
        let refuse = |key, limit: String| Err(Error::TooLarge { key, limit });
        if u64::from(wanted.cpus) > had(|size| size.cpus.into()).max(limits.cpus.into()) {
            refuse("cpus", limits.cpus.to_string())
        } else if wanted.memory > had(|size| size.memory).max(limits.memory.0) {
            refuse("memory", limits.memory.to_string())
        } else if wanted.disk > had(|size| size.disk).max(limits.disk.0) {
            refuse("disk", limits.disk.to_string())
        } else {
            Ok(())
        }
    }

    /// Takes on what went into a stage that this build starts from.
    pub(crate) fn inherit(&self, approved: Approved) {
        self.used().extend(approved);
    }

    /// Whether the build may start from a stage into which `approved` went, for another repository.
    pub(crate) fn may_share(&self, approved: &Approved) -> bool {
        matches!(self.builder, Builder::Operator) || self.record(BTreeSet::new()).covers(approved)
    }

    /// What this build itself has used so far.
    pub(crate) fn own_use(&self) -> Approved {
        let mut used = self.used().clone();
        used.hosts.extend(self.finder.found());
        used
    }

    /// All that is approved by now, if the build has fetched these `submodules`.
    pub(crate) fn record(&self, submodules: BTreeSet<String>) -> Approved {
        let mut record = Approved { hosts: self.finder.found(), submodules, ..Approved::default() };
        record.extend(self.earlier.clone());
        record.extend(self.used().clone());
        record
    }

    fn used(&self) -> MutexGuard<'_, Approved> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
