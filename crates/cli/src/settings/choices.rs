//! Settings that are one of a few words.

use super::kinds::{Form, Kind};

/// An enum with its `KIND`. Spellings after the first are accepted but not advertised.
macro_rules! choice {
    ($(#[$doc:meta])+ $name:ident as $placeholder:literal {
        $($variant:ident = $word:literal $(| $other:literal)*,)+
    }) => {
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant,)+
        }

        impl $name {
            pub(super) const KIND: Kind<Self> = Kind {
                form: Form { words: &[$($word),+], ..Form::one($placeholder) },
                parse: |text| match text.trim().to_lowercase().as_str() {
                    $($word $(| $other)* => Ok(Self::$variant),)+
                    _ => Err(format!("expected one of {}", [$($word),+].join(", "))),
                },
                show: |value| value.as_str().to_owned(),
            };

            /// The word that chooses it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }
    };
}

choice! {
    /// The protocol that the app speaks.
    Interface as "KIND" {
        Auto = "auto",
        Asgi3 = "asgi3" | "asgi",
        Asgi2 = "asgi2",
        Wsgi = "wsgi",
    }
}

choice! {
    /// Whether the lifespan protocol is detected, required or skipped.
    Lifespan as "MODE" {
        Auto = "auto",
        On = "on",
        Off = "off",
    }
}

choice! {
    /// The least severe message that is logged. The numbers are those of Python's `logging`.
    LogLevel as "LEVEL" {
        Critical = "critical" | "fatal" | "50",
        Error = "error" | "40",
        Warning = "warning" | "warn" | "30",
        Info = "info" | "20",
        Debug = "debug" | "10",
        Trace = "trace" | "5" | "0",
    }
}

choice! {
    /// How log events are written.
    LogFormat as "FORMAT" {
        Text = "text",
        Json = "json",
    }
}

choice! {
    /// Whether TLS clients are asked for a certificate. The numbers are Python's `ssl.CERT_*`.
    ClientCertificates as "MODE" {
        None = "none" | "0",
        Optional = "optional" | "1",
        Required = "required" | "2",
    }
}
