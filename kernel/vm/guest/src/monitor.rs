//! Starts the monitor as a kernel whose one cell never ends, so that a keeper confines and ends it.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use cellkeep_keeper::numbers::{self, CONTROL, PROGRAM, borrow};
use cellkeep_keeper::progress::Progress;
use cellkeep_keeper::supervisor::starter;
use cellkeep_keeper::wire::{self, FrameReader, FromKernel, ToKernel, ToStarter};
use cellkeep_keeper::{os, socket};

pub fn start() -> io::Result<()> {
    let (ToStarter::Keeper(outline), mut descriptors) = socket::next_request()? else {
        return Err(io::Error::other("a monitor has no zygote"));
    };
    // The link to the agent and the initramfs come last.
    let files = descriptors.split_off(descriptors.len().saturating_sub(2));
    let Some(confined) = starter::fork_keeper(outline, descriptors)? else {
        return Ok(());
    };
    for (file, number) in files.into_iter().zip(PROGRAM) {
        numbers::place(file, number)?;
    }
    // SAFETY: this is the kernel, and it starts once.
    let progress = unsafe { Progress::adopt() }?;
    let mut frames = FrameReader::new();
    let arguments: Vec<String> = loop {
        match next_command(&mut frames)? {
            ToKernel::Setup(_) => {
                let ready = wire::encode(&FromKernel::Ready).map_err(io::Error::other)?;
                socket::send_all(borrow(CONTROL), &ready)?;
            }
            ToKernel::Run { cell, code, .. } => {
                progress.begin(cell);
                break serde_json::from_str(&code)?;
            }
            _ => return Ok(()),
        }
    };
    // Past `tempMb` a write is to fail, and not to end the machine.
    os::set_ignored(libc::SIGXFSZ, true);
    let mut monitor = Command::new(confined.executable);
    Err(monitor.args(arguments).env_clear().current_dir("/").exec())
}

fn next_command(frames: &mut FrameReader) -> io::Result<ToKernel> {
    let (control, mut buffer) = (borrow(CONTROL), [0; 4096]);
    loop {
        if let Some(command) = frames.take().map_err(io::Error::other)? {
            return Ok(command);
        }
        socket::readable(control, None)?;
        match socket::receive(control, &mut buffer, &mut Vec::new()) {
            Ok(count) => frames.feed(&buffer[..count]),
            Err(error) if socket::is_transient(&error) => {}
            Err(error) => return Err(error),
        }
    }
}
