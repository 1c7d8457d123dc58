//! The command line with which the agent was started, which can hold rules too.

/// The words after the program's name, up to a `--`. `None` if they cannot be read.
pub fn arguments(pid: u32) -> Option<Vec<String>> {
    let words = if IS_EXACT {
        let bytes = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        // A process that gives itself a title blanks the rest.
        let text = Some(String::from_utf8_lossy(&bytes)).filter(|it| !it.ends_with("\0\0\0"))?;
        Vec::from_iter(text.strip_suffix('\0')?.split('\0').map(str::to_owned))
    } else {
        let mut ps = std::process::Command::new("/bin/ps");
        let listed = ps.args(["-ww", "-o", "args=", "-p", &pid.to_string()]).output().ok()?;
        String::from_utf8_lossy(&listed.stdout).split_whitespace().map(str::to_owned).collect()
    };
    Some(words.get(1..)?.iter().take_while(|word| *word != "--" || !IS_EXACT).cloned().collect())
}

/// Whether the words come as they were given. Else a prompt's text can pass for an option.
pub const IS_EXACT: bool = cfg!(target_os = "linux");

/// The values of each use of an option that takes several.
pub fn values<'a>(arguments: &'a [String], names: &[&str]) -> Vec<Vec<&'a str>> {
    let of_use = |(index, word): (usize, &'a String)| {
        let (name, own) = word.split_once('=').map_or((&**word, None), |(a, b)| (a, Some(b)));
        let rest = arguments[index + 1..].iter().map(String::as_str);
        let rest = rest.take_while(|word| own.is_none() && !word.starts_with('-'));
        names.contains(&name).then(|| own.into_iter().chain(rest).collect())
    };
    arguments.iter().enumerate().filter_map(of_use).collect()
}
