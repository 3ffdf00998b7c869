//! Has a checkpoint fork a copy, gives that a ward of its own, and later wakes it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cellkeep_sandbox::Plan;
use cellkeep_sandbox::kin::{self, Namespaces, Parting};

use super::escort;
use super::fittings::Fittings;
use super::manager::Manager;
use super::serve::{Keeper, WALK};
use super::ward::{Ward, locked};
use crate::progress::Progress;
use crate::wire::{self, Birth, FromKeeper, Order, Waking};
use crate::{os, socket};

/// The order may have to wait for the end of a stop, and then for the next checkpoint.
const BIRTH_PATIENCE: Duration = Duration::from_secs(10);
const BIRTH_BYTES: usize = 16 * 1024;
/// The copy says how many cells it has seen, and the manager counts on from there.
const MOST_CELLS: u64 = u64::MAX / 2;

/// The user namespace of a kernel and of its sleeping copies.
#[derive(Default)]
pub struct Users {
    /// `None` for the keeper's own.
    namespace: Option<OwnedFd>,
    /// For the next copy that parts from them. No process has joined these.
    spare: Mutex<Option<Namespaces>>,
}

impl Users {
    /// Making namespaces takes as long as forking a copy, so the two are done side by side.
    fn prepare_spare(&self, plan: &Plan) {
        let mut spare = locked(&self.spare);
        if spare.is_none() && plan.level.has_namespaces() {
            *spare = Namespaces::new(plan, self.namespace.as_ref()).ok();
        }
    }

    fn take_spare(&self, plan: &Plan) -> io::Result<Namespaces> {
        let spare = locked(&self.spare).take();
        (spare.map_or_else(|| Namespaces::new(plan, self.namespace.as_ref()), Ok))
            .map_err(io::Error::other)
    }
}

impl Keeper {
    /// The rest is done on the copy's own thread.
    pub(super) fn copy(&mut self, after: u64) {
        let descriptors = self.manager.take_descriptors(4);
        let Ok([socket, kernels @ ..]) = <[OwnedFd; 4]>::try_from(descriptors) else {
            return;
        };
        let manager = Arc::new(socket);
        if let Err(error) = self.order_copy(after, Manager::new(manager.clone()), kernels) {
            Manager::new(manager).tell(&FromKeeper::Refused(error.to_string()));
        }
    }

    fn order_copy(
        &mut self,
        after: u64,
        manager: Manager,
        kernels: [OwnedFd; 3],
    ) -> io::Result<()> {
        // Linux counts the tasks of a copy against the limit of its original too.
        if self.plan.most_tasks().is_some() {
            for process in self.ward.processes(WALK) {
                let _ = kin::set_soft_limit(process.pid, libc::RLIMIT_NPROC, u64::MAX);
            }
        }
        manager.wake_on_news()?;
        let (fittings, theirs) = Fittings::new()?;
        let [control, output, errors] = kernels.each_ref().map(AsFd::as_fd);
        let freezer = fittings.freezer.kernels_end.as_fd();
        let (dumps, orders) = (theirs.dumps.as_fd(), theirs.orders.as_fd());
        let page = theirs.progress.as_fd();
        let processes = self.older_processes(self.progress.is_running());
        let own = [control, output, errors, dumps, freezer, orders, page];
        self.order(&Order::Copy { after }, &own)?;

        let mut copy = Keeper::new(manager, self.plan, Progress::map(page)?, fittings)?;
        copy.users = self.users.clone();
        (copy.watch.storage.counted).clone_from(&self.watch.storage.counted);
        let original = self.ward.clone();
        copy.start(move |copy| {
            copy.users.prepare_spare(copy.plan);
            let (after, sentences) = copy.adopt(&original)?;
            copy.manager.tell(&FromKeeper::Copied {
                after,
                sentences,
                processes,
            });
            Ok(())
        })
    }

    fn order(&self, order: &Order, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let packet = serde_json::to_vec(order)?;
        match wire::send(self.orders.as_fd(), &packet, descriptors) {
            Err(error) if socket::is_transient(&error) => {
                return Err(io::Error::other("too many copies of it are under way"));
            }
            sent => sent?,
        };
        self.progress.ring();
        Ok(())
    }

    /// Until this the copy bears its original's mark, and may be killed with what a cell started.
    fn adopt(&mut self, original: &Ward) -> io::Result<(u64, Vec<String>)> {
        if !socket::readable(self.orders.as_fd(), Some(BIRTH_PATIENCE))? {
            return Err(io::Error::other("its checkpoint does not answer"));
        }
        let mut packet = vec![0; BIRTH_BYTES];
        let count = socket::receive(self.orders.as_fd(), &mut packet, &mut Vec::new());
        let died = || io::Error::other(wire::COPY_DIED);
        let birth: Birth = serde_json::from_slice(&packet[..count.map_err(|_| died())?])?;
        let sentences = birth.map_err(io::Error::other)?;
        let after = self.progress.checkpoint_after.load(SeqCst);
        // A cell could have sent this, and may give away no process but its own.
        let copy = self.claimed_checkpoint().filter(|pid| original.owns(*pid));
        let copy = copy.filter(|_| after < MOST_CELLS).ok_or_else(died)?;
        kin::set_mark(copy, self.ward.mark)?;
        Ok((after, sentences))
    }

    /// `files` is empty unless the copy is to see other files than its original did.
    pub(super) fn wake(
        &mut self,
        is_apart: bool,
        has_rollback: bool,
        mut files: Vec<OwnedFd>,
    ) -> io::Result<()> {
        let copy = self.checkpoint().filter(|_| self.kernel.is_none());
        let copy = copy.ok_or(io::Error::other("its process has died"))?;
        let waking = Waking {
            parting: is_apart.then(|| Parting::new(self.plan)),
            has_moved: !files.is_empty(),
            has_rollback,
        };
        if let Some(counted) = files.pop() {
            self.watch.storage.counted = Some(Arc::new(counted));
        }
        (self.kernel, _) = (Some(copy), self.progress.checkpoint_pid.swap(0, SeqCst));
        self.watch.alert();
        os::kill(copy, libc::SIGCONT);
        let Some(parting) = waking.parting.filter(|_| self.plan.level.has_namespaces()) else {
            return self.order(&Order::Wake(waking), &[]);
        };

        let mut namespaces = self.users.take_spare(self.plan)?;
        (namespaces.furnish(self.plan, &files)).map_err(io::Error::other)?;
        let Namespaces(namespaces) = namespaces;
        self.manager.listen_for_gateway(self.plan)?;
        if let Some(tasks) = self.plan.most_tasks() {
            kin::set_soft_limit(copy, libc::RLIMIT_NPROC, tasks)?;
        }
        self.ward.is_tracing.store(true, SeqCst);
        escort::begin(copy)?;
        let joined: Vec<_> = namespaces.iter().map(AsFd::as_fd).collect();
        let escorted = (self.order(&Order::Wake(waking), &joined))
            .and_then(|()| escort::see_through(&self.ward, copy, parting));
        if escorted.is_err() {
            os::kill(copy, libc::SIGKILL);
        }
        self.ward.is_tracing.store(false, SeqCst);
        self.users = Arc::new(Users {
            namespace: namespaces.into_iter().next(),
            ..Users::default()
        });
        escorted
    }
}
