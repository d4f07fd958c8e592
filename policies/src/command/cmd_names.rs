//! The names of cmd's built-ins and of Windows' own programs. Every name here is in lower case.

const BUILT_INS: &str = "assoc break call cd chdir cls color copy date del dir dpath echo endlocal erase exit for \
    ftype goto if keys md mkdir mklink move path pause popd prompt pushd rd rem ren rename rmdir set setlocal shift \
    start time title type ver verify vol";

/// Built-ins that have a grammar of their own, run their arguments, or change what a later name runs.
const KEYWORDS: &str = "if for rem goto call start set setlocal endlocal path dpath assoc ftype";

/// Commands that remove, overwrite or stop what their operands name.
const REMOVERS: &str = "del erase rd rmdir move ren rename copy xcopy robocopy replace expand mklink sort attrib \
    icacls cacls takeown cipher fsutil certutil bitsadmin diskpart reg setx sc net netsh taskkill";

/// Programs that run their arguments. Several join them into a line, where a further word can start a command.
const LAUNCHERS: &str = "cmd powershell pwsh wsl cscript wscript mshta rundll32 regsvr32 msiexec runas conhost \
    explorer forfiles schtasks wmic";

/// Commands whose operands are paths, and that remove nothing.
const READERS: &str = "type dir md mkdir cd chdir pushd findstr more fc tree";

/// The endings that cmd adds to a program's name, as far as a grant follows it.
const PROGRAM_ENDINGS: [&str; 3] = [".exe", ".cmd", ".bat"];

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|it| it == name)
}

pub(super) fn is_built_in(name: &str) -> bool {
    lists(BUILT_INS, name)
}

pub(super) fn is_keyword(name: &str) -> bool {
    lists(KEYWORDS, name)
}

/// Whether a further operand makes this command remove, overwrite or run more.
pub(super) fn acts_on_operands(name: &str) -> bool {
    lists(REMOVERS, name) || lists(LAUNCHERS, name)
}

pub(super) fn reads_operands(name: &str) -> bool {
    lists(READERS, name)
}

pub(super) fn without_ending(name: &str) -> &str {
    PROGRAM_ENDINGS.iter().find_map(|it| name.strip_suffix(it)).unwrap_or(name)
}

/// Whether this command can change the shell's folder. A batch file runs in the shell's own process.
pub(super) fn may_move(name: &str) -> bool {
    let may_be_batch = name.contains('\\') || without_ending(name) != name;
    lists("cd chdir pushd popd", name) || (may_be_batch && !name.ends_with(".exe"))
}
