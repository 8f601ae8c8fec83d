//! What a definition in the table consists of.

use super::Settings;
use super::kinds::{Form, Kind};
use super::table::SPECS;

/// One setting, as the flags, the sources and the reference page see it.
pub(crate) struct Spec {
    pub field: &'static str,
    pub group: &'static str,
    pub doc: &'static str,
    pub form: Form,
    pub extras: Extras,
    pub set: fn(&mut Settings, &[String]) -> Result<(), Invalid>,
    /// The value, spelled so that `set` would read it back.
    pub show: fn(&Settings) -> Vec<String>,
}

/// The parts of a definition that most settings go without.
pub(crate) struct Extras {
    /// The flag, where it is not the name: a list's flag gives one item.
    pub flag: Option<&'static str>,
    /// Other names, valid in every source.
    pub aliases: &'static [&'static str],
    /// A variable that is read without a prefix.
    pub variable: Option<&'static str>,
    /// Whether `--help` shows it, and not only `--help-all`.
    pub common: bool,
    pub secret: bool,
}

impl Extras {
    pub const NONE: Self =
        Self { flag: None, aliases: &[], variable: None, common: false, secret: false };
}

/// The text that was refused, and why.
pub(crate) struct Invalid {
    pub text: String,
    pub reason: String,
}

impl Spec {
    pub fn name(&self) -> &'static str {
        self.field.trim_start_matches("r#")
    }

    /// The flag without its leading dashes.
    pub fn flag(&self) -> String {
        self.extras.flag.unwrap_or(self.name()).replace('_', "-")
    }

    /// How messages call it.
    pub fn label(&self) -> String {
        if self.is_app() { "APP".into() } else { format!("--{}", self.flag()) }
    }

    /// The app is the one setting that is an argument and not a flag.
    pub fn is_app(&self) -> bool {
        self.field == "app"
    }

    /// Every name that it answers to, its own first.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = &'static str> {
        [self.name()].into_iter().chain(self.extras.flag).chain(self.extras.aliases.iter().copied())
    }

    /// The text of its value in `defaults`, if it has one.
    pub fn default(&self, defaults: &Settings) -> Option<String> {
        Some((self.show)(defaults).join(",")).filter(|text| !text.is_empty())
    }

    /// The first sentence of its documentation.
    pub fn summary(&self) -> &'static str {
        let doc = self.doc.trim();
        doc.split_once(". ").map_or(doc.trim_end_matches('.'), |(first, _)| first)
    }
}

pub(crate) fn all() -> impl Iterator<Item = &'static Spec> {
    SPECS.iter()
}

pub(super) fn named(name: &str) -> Option<&'static Spec> {
    all().find(|spec| spec.names().any(|known| known == name))
}

/// The setting that `key` names, in any case and with dashes or underscores.
pub(crate) fn find(key: &str) -> Result<&'static Spec, String> {
    let wanted = key.trim().to_lowercase().replace('-', "_");
    named(&wanted).ok_or_else(|| {
        let nearest = all()
            .flat_map(|spec| spec.names().map(move |name| (name, spec)))
            .map(|(name, spec)| (strsim::sorensen_dice(name, &wanted), name, spec))
            .map(|(shared, name, spec)| {
                (shared.max(strsim::normalized_damerau_levenshtein(name, &wanted)), spec)
            })
            .filter(|(likeness, _)| *likeness >= 0.5)
            .max_by(|a, b| a.0.total_cmp(&b.0));
        match nearest {
            Some((_, spec)) => format!("unknown setting {key:?}; did you mean {:?}?", spec.name()),
            None => format!("unknown setting {key:?}; `servery --help-all` lists them"),
        }
    })
}

/// How many values of a kind a field holds: one, at most one, or a list.
pub(super) trait Holds<T>: Sized {
    fn read(kind: &Kind<T>, texts: &[String]) -> Result<Self, Invalid>;
    fn items(&self) -> &[T];
}

impl<T> Holds<T> for T {
    fn read(kind: &Kind<T>, texts: &[String]) -> Result<Self, Invalid> {
        match texts {
            [text] => (kind.parse)(text).map_err(|reason| Invalid { text: text.clone(), reason }),
            _ => Err(Invalid { text: texts.join(", "), reason: "expected one value".into() }),
        }
    }

    fn items(&self) -> &[T] {
        std::slice::from_ref(self)
    }
}

impl<T> Holds<T> for Option<T> {
    fn read(kind: &Kind<T>, texts: &[String]) -> Result<Self, Invalid> {
        if texts.iter().all(String::is_empty) { Ok(None) } else { T::read(kind, texts).map(Some) }
    }

    fn items(&self) -> &[T] {
        self.as_slice()
    }
}

impl<T> Holds<T> for Vec<T> {
    fn read(kind: &Kind<T>, texts: &[String]) -> Result<Self, Invalid> {
        texts
            .iter()
            .flat_map(|text| text.split(kind.form.separators))
            .map(str::trim)
            .filter(|text| !text.is_empty())
            .map(|text| T::read(kind, &[text.to_owned()]))
            .collect()
    }

    fn items(&self) -> &[T] {
        self
    }
}

/// Makes `Settings`, its `Default` and `SPECS` from one list of `name: Type = default => KIND`.
macro_rules! settings {
    ($($group:literal {$(
        $(#[doc = $doc:literal])+
        $field:ident: $type:ty = $default:expr => $kind:expr $(, $extra:ident: $value:expr)*;
    )+})+) => {
        /// Every setting, resolved and validated. It holds secrets, so it has no `Debug`.
        #[derive(Clone, serde::Serialize, serde::Deserialize)]
        pub struct Settings {
            $($($(#[doc = $doc])+ pub $field: $type,)+)+
            /// What `--env-file` adds to the app's environment.
            pub environment: Vec<(String, String)>,
            /// Keywords that only Python can read, pickled for the workers.
            pub python_objects: Vec<u8>,
            /// Whether `log_level` was given, and so wins over the levels of a `log_config`.
            pub is_log_level_given: bool,
            /// Remarks on settings that have no effect, to be logged once. Workers get none.
            #[serde(skip)]
            pub notices: Vec<String>,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    $($($field: $default,)+)+
                    environment: Vec::new(),
                    python_objects: Vec::new(),
                    is_log_level_given: false,
                    notices: Vec::new(),
                }
            }
        }

        pub(super) static SPECS: &[Spec] = &[$($(Spec {
            field: stringify!($field),
            group: $group,
            doc: concat!($($doc),+),
            form: $kind.form,
            extras: Extras { $($extra: $value,)* ..Extras::NONE },
            set: |settings, texts| Holds::read(&$kind, texts).map(|new| settings.$field = new),
            show: |settings| $kind.show_all(Holds::items(&settings.$field)),
        },)+)+];
    };
}
pub(super) use settings;
