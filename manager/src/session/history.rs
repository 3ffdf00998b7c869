//! What outlives a session under its name: kernel generations, and how to open it again.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use cellkeep_kernel::Language;
use parking_lot::Mutex;

use crate::Settings;
use crate::cell::Services;
use crate::limits::PAST_SESSIONS;
use crate::store::{GENERATION_RESERVE, Write};
use crate::tools::Toolbox;

/// A session that its owner did not close. Its next `run` finds it set up as they asked, and so
/// never less confined.
pub(crate) struct Dormant {
    pub settings: Settings,
    pub tools: Toolbox,
    /// Why each language's variables are gone, if it had any.
    pub losses: HashMap<Language, String>,
}

pub(crate) struct History {
    services: Arc<Services>,
    names: Mutex<Names>,
}

#[derive(Default)]
struct Names {
    past: HashMap<String, Past>,
    /// Names in the order in which their sessions closed.
    closed: VecDeque<String>,
    /// No forgotten name had a generation above this.
    floor: u64,
    highest: u64,
}

#[derive(Default)]
struct Past {
    generations: HashMap<Language, u64>,
    dormant: Option<Dormant>,
    is_closed: bool,
    is_listed: bool,
}

impl History {
    pub fn new(services: Arc<Services>, floor: u64) -> Self {
        Self {
            services,
            names: Mutex::new(Names {
                floor,
                highest: floor,
                ..Names::default()
            }),
        }
    }

    pub fn next_generation(&self, session: &str, language: Language) -> u64 {
        let names = &mut *self.names.lock();
        let past = names.past.entry(session.to_owned()).or_default();
        let generation = past.generations.entry(language).or_insert(names.floor);
        *generation += 1;
        if *generation > names.highest {
            names.highest = *generation;
            self.services
                .save(|| Write::GenerationCeiling(*generation + GENERATION_RESERVE));
        }
        *generation
    }

    pub fn highest_generation(&self) -> u64 {
        self.names.lock().highest
    }

    pub fn dormant_settings(&self, session: &str) -> Option<Settings> {
        Some(
            self.names
                .lock()
                .past
                .get(session)?
                .dormant
                .as_ref()?
                .settings
                .clone(),
        )
    }

    pub fn opened(&self, session: &str) -> Option<Dormant> {
        let mut names = self.names.lock();
        let past = names.past.get_mut(session)?;
        past.is_closed = false;
        past.dormant.take()
    }

    pub fn closed(&self, session: &str, dormant: Option<Dormant>) {
        let names = &mut *self.names.lock();
        if dormant.is_none() {
            self.services.forget_session(session);
        }
        let past = names.past.entry(session.to_owned()).or_default();
        (past.dormant, past.is_closed) = (dormant, true);
        if !std::mem::replace(&mut past.is_listed, true) {
            names.closed.push_back(session.to_owned());
        }
        if names.closed.len() > PAST_SESSIONS
            && let Some(oldest) = names.closed.pop_front()
            && let Some(past) = names.past.get_mut(&oldest)
        {
            past.is_listed = false;
            if past.is_closed {
                names.floor = past
                    .generations
                    .values()
                    .fold(names.floor, |floor, seen| floor.max(*seen));
                names.past.remove(&oldest);
                self.services.forget_session(&oldest);
            }
        }
    }
}
