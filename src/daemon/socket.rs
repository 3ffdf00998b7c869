//! Unix sockets that only their own user can reach, at paths of any length.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::geteuid;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// `sun_path`, less its terminator.
const ADDRESS_BYTES: usize = 107;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A listening socket, whose file goes when this is dropped.
pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl Listener {
    pub fn bind(path: PathBuf) -> io::Result<Self> {
        let (address, _folder) = address(&path)?;
        let socket = UnixListener::bind(address)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        let inode = path.symlink_metadata()?.ino();
        Ok(Self {
            socket,
            path,
            inode,
        })
    }

    /// Whether the path still leads here.
    pub fn is_reachable(&self) -> bool {
        match self.path.symlink_metadata() {
            Ok(file) => file.ino() == self.inode,
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    /// Adds this user's callers to `connections` until `stop` is cancelled. It is safe to cancel.
    pub async fn serve<F: Future<Output = ()> + Send + 'static>(
        &self,
        serve: impl Fn(UnixStream) -> F,
        stop: &CancellationToken,
        connections: &mut JoinSet<()>,
    ) {
        loop {
            let accepted = tokio::select! {
                () = stop.cancelled() => return,
                Some(_) = connections.join_next() => continue,
                accepted = self.socket.accept() => accepted,
            };
            match accepted.map(|(stream, _)| own_user(stream)) {
                Ok(Ok(stream)) => drop(connections.spawn(serve(stream))),
                Ok(Err(error)) => tracing::warn!("refused a connection: {error}"),
                // Out of descriptors, most likely. The caller stays queued, so a retry at once would spin.
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.is_reachable() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// `None` if nothing listens there. It never waits: a full backlog is an error.
pub async fn connect(path: &Path) -> io::Result<Option<UnixStream>> {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound};
    let connected = async {
        let (address, _folder) = address(path)?;
        UnixStream::connect(address).await
    };
    match connected.await {
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset) => {
            Ok(None)
        }
        connected => own_user(connected?).map(Some),
    }
}

fn own_user(stream: UnixStream) -> io::Result<UnixStream> {
    match stream.peer_cred()?.uid() {
        user if user == geteuid().as_raw() => Ok(stream),
        user => Err(io::Error::other(format!(
            "the other end belongs to user {user}"
        ))),
    }
}

/// A path that fits a socket address. A long one goes through its folder, while that stays open.
fn address(path: &Path) -> io::Result<(PathBuf, Option<OwnedFd>)> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() > ADDRESS_BYTES => {
            let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
            Ok((short.join(name), Some(folder)))
        }
        _ => Ok((path.to_owned(), None)),
    }
}
