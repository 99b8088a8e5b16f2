//! A single host's database, and the files beside it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::fcntl::{FallocateFlags, fallocate};
use rewarm_machine::blocking;
use sqlx::any::AnyPoolOptions;
use sqlx::{Any, AnyConnection, AnyPool, Connection, Executor};

use super::copying::rename_durably;
use super::{Engine, Records};
use crate::sql::sql;
use crate::{Error, Result, upgrade};

const SETTINGS: &str = "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON";

/// The room that is kept past the end of the write-ahead log, for any write on a full disk.
const LOG_RESERVE_BYTES: u64 = 8 << 20;
/// The room that is kept in a file of its own. It is given up only to open the database or to remove something.
const REMOVAL_RESERVE_BYTES: i64 = 1 << 20;

/// Where a SQLite database and the files that go with it are.
#[derive(Clone)]
pub struct DatabaseFiles {
    path: PathBuf,
    /// `None` for a copy.
    data_dir: Option<PathBuf>,
}

pub(super) struct Sqlite {
    files: DatabaseFiles,
    /// The file that the connections have open.
    inode: u64,
}

impl DatabaseFiles {
    /// The files in a data directory, which is given as an absolute path.
    pub fn of(data_dir: &Path) -> Self {
        Self { path: data_dir.join("state/rewarm.sqlite"), data_dir: Some(data_dir.to_owned()) }
    }

    pub(super) fn at(path: &Path) -> Self {
        Self { path: path.to_owned(), data_dir: None }
    }

    /// The database itself.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The copy that the daemon of `data_dir` keeps. It is outside `state`, so that it is not deleted with the database.
    pub fn kept_copy(data_dir: &Path) -> PathBuf {
        data_dir.join("backup/rewarm.sqlite")
    }

    /// When the database was last written to, if it exists.
    pub fn modified(&self) -> Option<SystemTime> {
        let times =
            [self.path.clone(), self.beside("-wal")].map(|path| path.metadata().ok()?.modified().ok());
        times.into_iter().max().flatten()
    }

    fn beside(&self, suffix: &str) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push(suffix);
        path.into()
    }

    /// Whether the data directory has records, in the database or as an earlier release's files, or has had some.
    pub fn is_in_use(&self) -> bool {
        self.path.exists()
            || self.data_dir.as_deref().is_some_and(|dir| has_data(dir) || upgrade::has_files(dir))
    }

    /// A new, empty database would name nothing, so the first collection would free everything.
    pub(super) fn refuse_if_lost(&self) -> Result<()> {
        let has_had_one = || {
            let is_missed = |data_dir| has_data(data_dir) && !upgrade::is_of_files(data_dir);
            self.beside("-wal").exists() || self.data_dir.as_deref().is_some_and(is_missed)
        };
        let problem = match self.path.metadata() {
            // SQLite would take it for a new database, and delete the log beside it.
            Ok(file) if file.len() == 0 => "the file is empty",
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(Error::file(&self.path)(error));
            }
            Err(_) if has_had_one() => "the file is missing",
            _ => return Ok(()),
        };
        Err(Error::DamagedDatabase(problem.to_owned()))
    }

    /// Reads all of the database, and fails if it is damaged or lost. Otherwise it returns what is wrong with each record
    /// that cannot be read. It changes nothing, so it can run beside a daemon.
    pub async fn check(&self) -> Result<Vec<Error>> {
        self.refuse_if_lost()?;
        if !self.path.exists() {
            return Ok(Vec::new());
        }
        sqlx::any::install_default_drivers();
        let url = self.url("ro");
        let mut connection = AnyConnection::connect(&url).await?;
        check(&mut connection, "quick_check(1)").await?;
        // Until its upgrade, it has no such records.
        if !sql!("SELECT COUNT(*) FROM sqlite_master WHERE name = 'names'")
            .one::<bool>(&mut connection)
            .await?
        {
            return Ok(Vec::new());
        }
        let sqlite = Sqlite { files: self.clone(), inode: 0 };
        Records::new(AnyPool::connect(&url).await?, Engine::Sqlite(sqlite)).unreadable().await
    }

    /// Puts `replacement` in the database's place. What was there moves to the new folder `aside`, since it may hold
    /// what a copy lacks. No daemon may be running.
    pub fn replace(&self, replacement: &Path, aside: &Path) -> Result<()> {
        self.data_dir.as_deref().map_or(Ok(()), upgrade::block_earlier_release)?;
        // The database goes first. Without its log it might pass for a whole one.
        for path in [self.path.clone(), self.beside("-wal"), self.beside("-shm")] {
            if let Some(name) = path.file_name().filter(|_| path.exists()) {
                fs::create_dir_all(aside)
                    .and_then(|()| fs::rename(&path, aside.join(name)))
                    .map_err(Error::file(&path))?;
            }
        }
        rename_durably(replacement, &self.path).map_err(Error::file(&self.path))
    }

    fn url(&self, mode: &str) -> String {
        let path = url::Url::from_file_path(&self.path).expect("the database's path is absolute");
        format!("sqlite://{}?mode={mode}", path.path())
    }

    fn reserve_file(&self) -> PathBuf {
        self.path.with_file_name("reserve")
    }

    /// Makes a new database under another name first, so that a kill never leaves an empty file, which would pass for a
    /// damaged one.
    async fn create(&self) -> Result<()> {
        let new = Self::at(&self.path.with_file_name("rewarm.new"));
        let mut connection = AnyConnection::connect(&new.url("rwc")).await?;
        sqlx::raw_sql(SETTINGS).execute(&mut connection).await?;
        connection.close().await?;
        rename_durably(&new.path, &self.path).map_err(Error::file(&self.path))
    }

    /// A pool retries a connection that fails until its timeout, and then hides the cause. So the first is made here.
    async fn connect_first(&self) -> Result<AnyConnection> {
        let mut connection = AnyConnection::connect(&self.url("rw")).await?;
        sqlx::raw_sql(SETTINGS).execute(&mut connection).await?;
        sql!("SELECT COUNT(*) FROM sqlite_master").one::<i64>(&mut connection).await?;
        Ok(connection)
    }
}

/// Whether anything in a data directory would be deleted for want of a record.
pub(crate) fn has_data(data_dir: &Path) -> bool {
    let is_filled =
        |name| fs::read_dir(data_dir.join(name)).is_ok_and(|mut entries| entries.next().is_some());
    ["store/manifests", "vms"].into_iter().any(is_filled) || DatabaseFiles::kept_copy(data_dir).exists()
}

/// Runs one of SQLite's own checks.
pub(super) async fn check(database: impl Executor<'_, Database = Any>, pragma: &str) -> Result<()> {
    let verdicts: Vec<String> = sql!(format!("PRAGMA {pragma}")).all(database).await?;
    verdicts
        .into_iter()
        .find(|verdict| verdict != "ok")
        .map_or(Ok(()), |problem| Err(Error::DamagedDatabase(problem)))
}

impl Sqlite {
    pub(super) async fn open(files: DatabaseFiles) -> Result<(Self, AnyPool)> {
        if !files.path.exists() {
            files.create().await?;
        }
        let first = match files.connect_first().await {
            Err(error) if error.is_full() && fs::remove_file(files.reserve_file()).is_ok() => {
                files.connect_first().await
            }
            first => first,
        }?;
        let options = AnyPoolOptions::new().max_connections(4).min_connections(1).test_before_acquire(false);
        let options = options.idle_timeout(None).max_lifetime(None).after_connect(|connection, _| {
            Box::pin(async { sqlx::raw_sql(SETTINGS).execute(connection).await.map(drop) })
        });

        let pool = options.connect(&files.url("rw")).await?;
        first.close().await?;
        let inode = files.path.metadata().map_err(Error::file(&files.path))?.ino();
        Ok((Self { files, inode }, pool))
    }

    pub(super) async fn sync(&self) -> Result<()> {
        let files = self.files.clone();
        let inode = self.inode;
        blocking(move || {
            check_in_place(&files, inode)?;
            // SQLite holds no lock on its log, which closing it here would release.
            let log = files.beside("-wal");
            File::open(&log).and_then(|log| log.sync_data()).map_err(Error::file(&log))
        })
        .await
    }

    pub(super) async fn check_in_place(&self) -> Result<()> {
        let files = self.files.clone();
        let inode = self.inode;
        blocking(move || check_in_place(&files, inode)).await
    }

    /// Sets room aside, unless the file system cannot or is full already.
    pub(super) async fn reserve_room(&self) {
        let files = self.files.clone();
        blocking(move || {
            reserve_for_log(&files, LOG_RESERVE_BYTES);
            if let Ok(reserve) = File::options().append(true).create(true).open(files.reserve_file()) {
                _ = fallocate(&reserve, FallocateFlags::empty(), 0, REMOVAL_RESERVE_BYTES);
            }
        })
        .await;
    }

    pub(super) async fn make_room(&self) {
        let files = self.files.clone();
        blocking(move || {
            let needed_bytes = REMOVAL_RESERVE_BYTES.unsigned_abs() / 2;
            if !reserve_for_log(&files, needed_bytes) && fs::remove_file(files.reserve_file()).is_ok() {
                // At once, before whatever has filled the disk takes this too.
                reserve_for_log(&files, needed_bytes);
            }
        })
        .await;
    }
}

fn check_in_place(files: &DatabaseFiles, inode: u64) -> Result<()> {
    if files.path.metadata().is_ok_and(|file| file.ino() == inode) && files.beside("-wal").exists() {
        return Ok(());
    }
    Err(Error::DamagedDatabase("its files were deleted or replaced while the daemon ran".to_owned()))
}

/// Sets room aside past the end of the log, where no other program can take it. Returns false if the disk is full.
fn reserve_for_log(files: &DatabaseFiles, bytes: u64) -> bool {
    let reserve = || -> io::Result<()> {
        let log = File::options().write(true).open(files.beside("-wal"))?;
        let file = log.metadata()?;
        let length = file.len() + bytes;
        // Asking again would change the time that the file was modified.
        if file.blocks() * 512 >= length {
            return Ok(());
        }
        Ok(fallocate(&log, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, length.cast_signed())?)
    };
    !reserve().is_err_and(|error| error.kind() == io::ErrorKind::StorageFull)
}
