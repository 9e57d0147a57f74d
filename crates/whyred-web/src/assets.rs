//! Serves the style sheets, scripts and icon, which are part of the binary.

use std::sync::LazyLock;

const STYLE: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Builds the entry of a script from its file's name.
macro_rules! script {
    ($name:literal) => {
        ($name, SCRIPT, include_str!(concat!("../assets/", $name)))
    };
}

/// The name, media type and content of each asset.
const ASSETS: &[(&str, &str, &str)] = &[
    (
        "whyred.css",
        STYLE,
        concat!(
            include_str!("../assets/base.css"),
            include_str!("../assets/search.css"),
            include_str!("../assets/charts.css"),
            include_str!("../assets/run.css"),
            include_str!("../assets/log.css"),
        ),
    ),
    script!("clipboard.js"),
    script!("dom.js"),
    script!("folder.js"),
    script!("log.js"),
    script!("log_drag.js"),
    script!("log_find.js"),
    script!("log_layout.js"),
    script!("log_lines.js"),
    script!("log_selection.js"),
    script!("long_links.js"),
    script!("page.js"),
    script!("request.js"),
    script!("roving.js"),
    script!("screen.js"),
    script!("search.js"),
    script!("total.js"),
    script!("upload.js"),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

static VERSION: LazyLock<String> = LazyLock::new(|| whyred_model::Digest::of_value(&ASSETS).to_string());

/// Returns an asset's URL. The URL changes with the content, so browsers may cache an asset for good.
pub(crate) fn link(name: &str) -> String {
    format!("/assets/{:.8}/{name}", *VERSION)
}

/// Returns the media type and the content of the asset with this name.
pub fn get(name: &str) -> Option<(&'static str, &'static str)> {
    ASSETS.iter().copied().find(|(known, ..)| *known == name).map(|(_, kind, content)| (kind, content))
}
