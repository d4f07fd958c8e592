//! How much a job may do on its own.

use crate::manifest::SideEffect;
use crate::named_enum;
use crate::verdict::Decision;

named_enum! {
    /// How much a job may do on its own, from least to most.
    #[derive(Default)]
    pub enum Tier {
        /// The job only talks.
        #[default]
        Companion = "companion",
        /// The job may read.
        Assistant = "assistant",
        /// The job may read, and asks before it writes.
        Operator = "operator",
        /// The job may read and write, and asks before it does anything destructive.
        Automation = "automation",
    }
}

impl Tier {
    /// What this tier says of a side effect.
    pub fn decision(self, effect: SideEffect) -> Decision {
        match (self, effect) {
            (Self::Companion, _) => Decision::Deny,
            (_, SideEffect::None | SideEffect::Read) | (Self::Automation, SideEffect::Write) => {
                Decision::Allow
            }
            (Self::Operator, SideEffect::Write) | (Self::Automation, SideEffect::Destructive) => {
                Decision::Ask
            }
            (Self::Assistant | Self::Operator, _) => Decision::Deny,
        }
    }

    /// The calls that one turn may make where the budget does not say.
    pub fn calls_per_turn(self) -> u64 {
        match self {
            Self::Companion => 10,
            Self::Assistant => 50,
            Self::Operator => 100,
            Self::Automation => 500,
        }
    }
}
