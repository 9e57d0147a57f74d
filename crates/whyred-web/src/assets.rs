//! Serves the style sheets, scripts and icon, which are part of the binary.

use std::sync::LazyLock;

const STYLE: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The name, media type and content of each asset.
const ASSETS: [(&str, &str, &str); 7] = [
    (
        "whyred.css",
        STYLE,
        concat!(
            include_str!("../assets/base.css"),
            include_str!("../assets/search.css"),
            include_str!("../assets/charts.css"),
            include_str!("../assets/log.css"),
        ),
    ),
    ("dom.js", SCRIPT, include_str!("../assets/dom.js")),
    ("screen.js", SCRIPT, include_str!("../assets/screen.js")),
    ("search.js", SCRIPT, include_str!("../assets/search.js")),
    ("log.js", SCRIPT, include_str!("../assets/log.js")),
    ("upload.js", SCRIPT, include_str!("../assets/upload.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

static VERSION: LazyLock<String> = LazyLock::new(|| whyred_model::Digest::of_value(&ASSETS).to_string());

/// Returns an asset's URL. The URL changes with the content, so browsers may cache an asset for good.
pub(crate) fn link(name: &str) -> String {
    format!("/assets/{:.8}/{name}", *VERSION)
}

/// Returns the media type and the content of the asset with this name.
pub fn get(name: &str) -> Option<(&'static str, &'static str)> {
    ASSETS.into_iter().find(|(known, ..)| *known == name).map(|(_, kind, content)| (kind, content))
}
