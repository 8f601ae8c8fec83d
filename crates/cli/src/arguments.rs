//! The command line's grammar, made from the table of settings.

use clap::builder::{EnumValueParser, PossibleValue, StringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};
use clap_complete::Shell;

use crate::Settings;
use crate::settings::Given;
use crate::settings::spec::{self, Spec};

/// Which flags help and completions show. All are always accepted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shown {
    Common,
    All,
}

pub(crate) fn command(shown: Shown) -> Command {
    // Deferred, so that starting a server builds the flags once and not three times.
    let flags: fn(Command) -> Command = match shown {
        Shown::Common => |command| with_settings(command, Shown::Common),
        Shown::All => |command| with_settings(command, Shown::All),
    };
    let taking_settings = |verb: &'static str, about: &'static str| {
        let usage = format!("servery {verb} [OPTIONS] [APP]");
        Command::new(verb).about(about).override_usage(usage).defer(flags)
    };
    let name = Arg::new("name").value_name("NAME").help("The server's --name");
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print JSON");
    let shell = Arg::new("shell").value_name("SHELL").value_parser(EnumValueParser::<Shell>::new());
    flags(Command::new("servery"))
        .bin_name("servery")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Serves a Python ASGI application, named as module:attribute")
        .help_template("{about}\n{usage-heading} {usage}\n\n{all-args}")
        .override_usage("servery [OPTIONS] APP    (such as: servery main:app --reload)")
        .args_conflicts_with_subcommands(true)
        .disable_help_subcommand(true)
        .subcommands([
            taking_settings("check", "Run the app's startup and shutdown, and report"),
            taking_settings("config", "Print the settings in force, with sources"),
            Command::new("stop").about("Stop a named server").arg(name.clone().required(true)),
            Command::new("restart")
                .about("Replace a named server's workers")
                .arg(name.clone().required(true)),
            Command::new("status").about("List named servers, or show one").args([name, json]),
            Command::new("completions").about("Print shell completions").arg(shell.required(true)),
        ])
}

fn with_settings(command: Command, shown: Shown) -> Command {
    let defaults = Settings::default();
    let help_all = Arg::new("help_all").long("help-all").action(ArgAction::SetTrue);
    let mut command = command.arg(help_all.help("Print every setting, uvicorn's flags among them"));
    for spec in spec::all() {
        let default = spec.default(&defaults);
        // A switch that is on by default is advertised by its `--no-` flag.
        let advertised = match default.as_deref() {
            Some("true") if spec.form.switch => format!("no-{}", spec.flag()),
            _ => spec.flag(),
        };
        for flag in flags(spec) {
            let visible = flag.long == advertised && (shown == Shown::All || spec.extras.common);
            let mut argument = argument(spec, &flag).hide(!visible);
            let mut help = help(spec, &flag, default.as_deref());
            match (shown, spec.extras.aliases.first()) {
                (Shown::Common, _) => argument = argument.help_heading(short_heading(spec.group)),
                (Shown::All, Some(alias)) => {
                    help += &format!(" (also --{})", alias.replace('_', "-"))
                }
                (Shown::All, None) => {}
            }
            command = command.arg(argument.help(help));
        }
    }
    command
}

/// The short help has too few flags to give every group a heading.
fn short_heading(group: &'static str) -> &'static str {
    if group == "Start and stop" { group } else { "Serving" }
}

/// One spelling of a setting.
struct Flag {
    long: String,
    /// The value that the flag gives by itself, if it takes none.
    implies: Option<&'static str>,
}

fn flags(spec: &Spec) -> Vec<Flag> {
    let implies = spec.form.switch.then_some("true");
    let names = spec.names().skip(usize::from(spec.extras.flag.is_some()));
    let mut flags: Vec<_> =
        names.map(|name| Flag { long: name.replace('_', "-"), implies }).collect();
    if spec.form.placeholder == "BOOL" {
        flags.push(Flag { long: format!("no-{}", spec.flag()), implies: Some("false") });
    }
    flags
}

fn argument(spec: &Spec, flag: &Flag) -> Arg {
    let argument = Arg::new(&flag.long).value_name(spec.form.placeholder);
    if spec.is_app() {
        return argument.help_heading(spec.group);
    }
    let argument = argument.long(&flag.long).help_heading(spec.group).action(ArgAction::Append);
    match flag.implies {
        Some(value) => argument.value_name(None).num_args(0).default_missing_value(value),
        None => argument
            .allow_negative_numbers(true)
            .allow_hyphen_values(spec.extras.secret)
            .value_parser(Suggesting(spec.form.words))
            .hide_possible_values(true)
            .value_hint(match spec.form.placeholder {
                "FILE" => ValueHint::FilePath,
                "DIR" => ValueHint::DirPath,
                _ => ValueHint::Other,
            }),
    }
}

fn help(spec: &Spec, flag: &Flag, default: Option<&str>) -> String {
    let summary = spec.summary().replace('`', "");
    let words = spec.form.words.join(", ");
    match (flag.implies, default) {
        (Some("false"), _) => format!("Do not {}{}", summary[..1].to_lowercase(), &summary[1..]),
        (Some(_), _) | (None, None) => summary,
        (None, Some(default)) if words.is_empty() => format!("{summary} [{default}]"),
        (None, Some(default)) => {
            format!("{summary}: {}", words.replacen(default, &format!("[{default}]"), 1))
        }
    }
}

/// Offers words to shell completion, and leaves judging a value to the setting's kind.
#[derive(Clone)]
struct Suggesting(&'static [&'static str]);

impl TypedValueParser for Suggesting {
    type Value = String;

    fn parse_ref(
        &self,
        command: &Command,
        argument: Option<&Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<String, clap::Error> {
        StringValueParser::new().parse_ref(command, argument, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        (!self.0.is_empty()).then(|| Box::new(self.0.iter().map(|word| (*word).into())) as _)
    }
}

/// The settings on the command line. Of a setting's spellings, the one typed last wins.
pub(crate) fn given(matches: &ArgMatches) -> Vec<Given> {
    let last_typed = |spec: &'static Spec| {
        let typed = flags(spec).into_iter().filter(|flag| matches.contains_id(&flag.long));
        let flag = typed.max_by_key(|flag| matches.indices_of(&flag.long)?.next_back())?;
        let mut texts: Vec<String> = matches.get_many(&flag.long)?.cloned().collect();
        if !spec.form.list {
            texts.drain(..texts.len().saturating_sub(1));
        }
        let source = match flag.implies.is_some() || flag.long == spec.flag() {
            true => "the command line".to_owned(),
            false => format!("--{}", flag.long),
        };
        Some(Given { spec, texts, source })
    };
    spec::all().filter_map(last_typed).collect()
}
