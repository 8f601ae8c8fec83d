use std::collections::BTreeSet;
use std::path::Path;

use insta::assert_snapshot;

use super::{Resolved, Settings, Surroundings, reference_page, spec};
use crate::arguments::{self, Shown};

/// Resolves a `line` of `NAME=value` words and flags, among `files`. `@` is their directory.
fn resolve(line: &str, files: &[(&str, &[u8])]) -> Result<Resolved, String> {
    let directory = tempfile::tempdir().unwrap();
    let here = format!("{}/", directory.path().display());
    for (name, content) in files {
        std::fs::write(directory.path().join(name), content).unwrap();
    }
    let words: Vec<_> = line.split_whitespace().map(|word| word.replace('@', &here)).collect();
    let (variables, flags) =
        words.split_at(words.iter().take_while(|word| !word.starts_with('-')).count());
    let variables = variables.iter().filter_map(|word| word.split_once('='));
    let around = Surroundings {
        variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        directory: directory.path().into(),
    };
    let matches =
        arguments::command(Shown::Common).no_binary_name(true).try_get_matches_from(flags);
    let given = arguments::given(&matches.map_err(|error| error.to_string())?);
    Resolved::new(&given, &around).map_err(|error| error.to_string())
}

/// The settings that are not at their default, with their sources and notices; or the error.
fn check(line: &str, files: &[(&str, &[u8])]) -> String {
    let text = resolve(line, files).map_or_else(String::from, |resolved| {
        let given = spec::all().filter_map(|spec| {
            let value = (spec.show)(&resolved.settings).join(" | ");
            Some(format!("{} = {value} ({})", spec.name(), resolved.source(spec)?))
        });
        given.chain(resolved.settings.notices.clone()).collect::<Vec<_>>().join("\n")
    });
    // Takes the temporary directory out of the paths.
    let words = text.split(' ').map(|word| match (word.find("/.tmp"), word.find('/')) {
        (Some(inside), Some(start)) => {
            format!("{}{}", &word[..start], word[inside + 1..].split_once('/').unwrap().1)
        }
        _ => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}

fn each(lines: &str) -> String {
    lines.lines().map(|line| format!("$ {}\n{}\n", line.trim(), check(line, &[]))).collect()
}

fn toml(text: &str) -> String {
    check("", &[("servery.toml", text.as_bytes())])
}

fn dotenv(text: &str) -> String {
    match resolve("SET=outside --env-file @.env", &[(".env", text.as_bytes())]) {
        Ok(resolved) => format!("{:?}", resolved.settings.environment),
        Err(error) => error.rsplit('/').next().unwrap().to_owned(),
    }
}

#[test]
fn the_reference_page_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/settings.md");
    if std::env::var_os("REFRESH_DOCS").is_some() {
        std::fs::write(&path, reference_page()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).is_ok_and(|page| page == reference_page()),
        "docs/settings.md is stale; run `REFRESH_DOCS=1 cargo test -p servery-cli reference_page`"
    );
}

#[test]
fn help_fits_one_screen() {
    arguments::command(Shown::All).debug_assert();
    assert_snapshot!(arguments::command(Shown::Common).render_help());
}

#[test]
fn no_two_settings_share_a_name() {
    let names: Vec<_> = spec::all().flat_map(|spec| spec.names()).collect();
    assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), names.len());
}

#[test]
fn printed_settings_read_back_the_same() {
    let line = "--port 1 --header a:\"b\\ --uds s --uds-mode 060 --limit-request-body 1.5MB \
                --limit-worker-age 90.5m --ws-ping-interval 0 --root-path 007 --static /s=/ \
                --log-level info a:b";
    let first = resolve(line, &[]).unwrap();
    let second = resolve("", &[("servery.toml", first.to_string().as_bytes())]).unwrap();
    let json = |settings: &Settings| serde_json::to_string(settings).unwrap();
    assert_eq!(json(&first.settings), json(&second.settings));
}

#[test]
fn the_password_is_never_printed() {
    let printed = resolve("--ssl-keyfile-password -hunter2", &[]).unwrap().to_string();
    assert!(printed.contains("ssl_keyfile_password is hidden") && !printed.contains("hunter2"));
    assert!(!toml("ssl_keyfile_password = ['hunter2', 'b']").contains("hunter2"));
    assert!(!toml("ssl_keyfile_password = hunter2").contains("hunter2"));
}

#[test]
fn each_source_wins_over_those_below() {
    let files: &[(&str, &[u8])] = &[
        ("pyproject.toml", b"[tool.servery]\nbacklog = 1\nfd = 1\nport = 1\nworkers = 1"),
        ("servery.toml", b"fd = 2\nport = 2\nname = 'file'\nworkers = 2"),
        (".env", b"servery_name=dotenv\nSERVERY_WORKERS=3\nUVICORN_BACKLOG=3"),
    ];
    let line = "WEB_CONCURRENCY=4 FORWARDED_ALLOW_IPS=* UVICORN_FORWARDED_ALLOW_IPS=::2 \
                UVICORN_HOST=a SERVERY_HOST=b SERVERY_PORT=5 --port 6 --env-file @.env";
    assert_snapshot!(check(line, files));
}

#[test]
fn spellings_of_flags_and_variables() {
    assert_snapshot!(each(
        "--timeout-graceful-shutdown 9 --timeout-lame-duck 500ms --h11-max-incomplete-event-size 16384
         --shutdown-timeout 1 --timeout-graceful-shutdown 2 --shutdown-timeout 3
         --no-access-log --access-log --reload --no-reload --no-use-colors
         --ws-per-message-deflate False main:app
         --no-ws-per-message-deflate --ws-ping-interval -1 --ws-ping-timeout 0.5
         --lifespan-timeout 2M --ws-max-size 1mib --limit-request-body 1_000 --lifespan ON
         --header X-A:1 --header X-A:b:c --forwarded-allow-ips 10.0.0.0/8,::1, --host [::]
         --admin 9000 --uds s --uds-mode 0660 --log-level WARN
         SERVERY_LIMIT_CONCURRENCY=5 --limit-concurrency= --forwarded-allow-ips=
         SERVERY_PORT=tcp://10.0.0.1:80 SERVERY_SERVICE_HOST=10.0.0.1 SERVERY_HOST= UVICORN_PORT=81
         UVICORN_APP=a:b UVICORN_RELOAD=yes UVICORN_RELOAD_DIRS=/:. SERVERY_SSL_KEYFILE_PASSWORD=007
         UVICORN_TIMEOUT_GRACEFUL_SHUTDOWN=7 WEB_CONCURRENCY= FORWARDED_ALLOW_IPS="
    ));
}

#[test]
fn settings_without_effect_say_so() {
    assert_snapshot!(each(
        "--http auto --ws none --ssl-version 17
         --http httptools --ws wsproto --ws-max-queue 32
         WEB_CONCURRENCY=4 --reload
         SERVERY_PROT=1 SERVERY_LIFESPAN_TIMOUT=1 SERVERY_PORT_80_TCP=1 SERVERY_BUILD_PROFILE=dev
         --reload-dir . --uds-mode 600 --limit-max-requests-jitter 5"
    ));
}

#[test]
fn bad_values_name_the_setting_and_the_source() {
    assert_snapshot!(each(
        "--port 65536
         SERVERY_PORT=http
         UVICORN_WORKERS=0
         WEB_CONCURRENCY=1.5
         SERVERY_RELOAD=maybe
         --lifespan sometimes
         --lifespan-timeout 0
         --lifespan-timeout -1
         --lifespan-timeout NaN
         --lifespan-timeout inf
         --lifespan-timeout 1e300
         --lifespan-timeout 0,5
         --timeout-graceful-shutdown soon
         --limit-concurrency 0
         --limit-request-head 10
         --limit-request-body -1
         --limit-request-body 99999999999999999999999EiB
         --ws-max-size big
         --host localhost:8000
         --uds-mode 999
         --name ../up
         --loop trio
         --health-path health
         --header no-colon
         --header content-length:5
         --forwarded-allow-ips proxy
         --forwarded-allow-ips 10.0.0.1/8
         --forwarded-allow-ips *,::1
         --static /s=no-such-directory
         --reload-dir Cargo.toml
         --env-file no-such-file
         --ssl-version 3
         --ssl-keyfile Cargo.toml
         --ssl-certfile Cargo.toml --ssl-cert-reqs 2
         --uds s --fd 3
         --ssl-cert-file a"
    ));
}

#[test]
fn toml_files() {
    let cases = [
        "Lifespan-Timeout = 0.5\nreload = true\nreload_includes = ['*.html', '*.css']",
        "[tool.servery]\nssl_keyfile_password = 1.10",
        "[servery]\nforwarded_allow_ips = ['::1', '10.0.0.0/8']",
        "\nprot = 1",
        "timeout_shutdown = 1",
        "zzz = 1",
        "port = 1\nworkers = -2",
        "port = [1, 2]",
        "[port]\nnumber = 1",
        "shutdown_timeout = 1\ntimeout-graceful-shutdown = 2",
        "port = 1\nhost = 0.0.0.0",
    ];
    assert_snapshot!(cases.map(|text| format!("{text:?}\n{}\n", toml(text))).concat());
}

#[test]
fn a_project_file_is_read_only_for_our_section() {
    assert_eq!(check("", &[("pyproject.toml", b"not [ toml \xff")]), "");
    assert_eq!(check("", &[("pyproject.toml", b"port = 1\nneeds = ['servery']")]), "");
    let files: &[(&str, &[u8])] = &[("servery.toml", b"fd = 1"), ("other", b"port = 2")];
    assert!(check("--config @other", files).ends_with("\nport = 2 (other, line 1)"));
}

#[test]
fn files_read_the_same_however_they_are_saved() {
    for (line, name, text) in [
        ("", "servery.toml", "# é\nport = 1\n\nroot_path = '/é'\n"),
        ("", "pyproject.toml", "[tool.servery]\nport = 1\nroot_path = '/é'\n"),
        ("--env-file @.env", ".env", "SERVERY_PORT=1\n\nSERVERY_ROOT_PATH=/é\n"),
    ] {
        let clean = check(line, &[(name, text.as_bytes())]);
        assert!(clean.contains("port = 1 ") && clean.contains("root_path = /é "), "{clean}");
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [windows.as_bytes(), &utf16, text.trim_end().as_bytes()] {
            assert_eq!(check(line, &[(name, saved)]), clean);
        }
    }
    assert_snapshot!(
        check("", &[("servery.toml", b"port = 1\n# caf\xe9")]),
        @"cannot read servery.toml: line 2 is not UTF-8; save it as UTF-8"
    );
}

#[test]
fn env_files_follow_python_dotenv() {
    let cases = [
        "export A = 007 \n\n  # B=1\nC\nD=",
        "A=two words # comment\nB=a#b\nC=it's\nD=pa$word\nE=a=b",
        r#"A="x # y" # comment"#,
        r#"A="line\nbreak \"quoted\" C:\dir""#,
        r"A='no\nbreak \' '",
        "A=\"first\nsecond\"\nB=1",
        "SET=inside\nA=${SET}\nB=${A}/${NONE}/${NONE:-default}/${open",
        "A=1\nA=2",
        "A=1\nB=\"open\nC=1",
        "A='one' two",
        "two words=1",
        "''=1",
        "A # B=1",
        "PORT: 8000",
    ];
    assert_snapshot!(cases.map(|text| format!("{text:?}\n  {}\n", dotenv(text))).concat());
}

#[test]
fn any_text_is_a_usable_duration_or_an_error_that_names_the_setting() {
    let mut rng = fastrand::Rng::with_seed(1);
    let pieces =
        ["0", "9", "99999999999999999999", ".", "-", "e", "308", "ms", "y", "inf", "µ", "h"];
    for _ in 0..200 {
        let text: String = (0..rng.usize(1..5)).map(|_| rng.choice(pieces).unwrap()).collect();
        match resolve(&format!("--shutdown-timeout={text} a:b"), &[]) {
            Ok(resolved) => {
                let longest = resolved.settings.deadlines().longest_stop(1);
                assert!(std::time::Instant::now().checked_add(longest).is_some(), "{text}");
            }
            Err(error) => assert!(error.contains("--shutdown-timeout"), "{text}: {error}"),
        }
    }
}
