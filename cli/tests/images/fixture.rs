//! A repository on a BusyBox base.

use std::path::Path;

use serde_json::Value;

use crate::sandbox::Sandbox;
use crate::sandbox::oci::Layer;

/// Has the image `busybox` in its layout, and the empty repository `./app`.
pub(crate) fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new(Path::new(env!("CARGO_BIN_EXE_rewarm")));
    sandbox.make_image("busybox", [Layer::busybox(&sandbox)], "");
    sandbox.sh("git init -q -b main app");
    sandbox
}

impl Sandbox {
    /// Commits a recipe whose `[base]` has `base`.
    pub(crate) fn commit_recipe(&self, base: &str, rest: &str) {
        let machine = "[machine]\ncpus = 1\nmemory = '192MiB'\ndisk = '256MiB'";
        self.commit("rewarm.toml", &format!("[base]\n{base}\n{machine}\n{rest}"));
    }

    pub(crate) fn commit_on_busybox(&self, rest: &str) {
        self.commit_recipe("oci = 'oci:../layout:busybox'", rest);
    }

    pub(crate) fn commit(&self, name: &str, content: &str) {
        self.write(format!("app/{name}"), content);
        self.sh("cd app; git add .; git commit -q --allow-empty -m change");
    }

    /// What a build that must succeed says on its way.
    #[track_caller]
    pub(crate) fn build(&self) -> String {
        self.rewarm(&["image", "build", "./app"]).exits(0).1
    }

    pub(crate) fn image(&self) -> Value {
        self.json(&["image", "show", "app"])
    }

    pub(crate) fn generations(&self) -> Vec<u64> {
        let image = self.image();
        image["generations"]
            .as_array()
            .unwrap()
            .iter()
            .map(|each| each["generation"].as_u64().unwrap())
            .collect()
    }
}
