//! How far a tool is kept from the machine.

crate::named_enum! {
    /// The least isolation that a job accepts, from weakest to strongest.
    pub enum SandboxLevel {
        /// Tools run in Flyball's own process.
        None = "none",
        /// Tools run in Flyball's own process, with the paths and domains in a call's arguments checked.
        Sandboxed = "sandboxed",
        /// Tools run in a worker, with a timeout, a filtered environment and the workspace as its folder.
        Process = "process",
        /// Tools run in a worker whose files, network, system calls and resources the kernel limits.
        Full = "full",
    }
}
