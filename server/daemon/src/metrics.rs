//! The figures that Prometheus scrapes.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use rewarm_api::{Code, ImageInfo, VmState};
use rewarm_leases::Measure;
use rewarm_machine::lock;

use crate::state::State;
use crate::{Error, Result};

pub(crate) const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const LATEST_RESTORES: usize = 60;

type Labels = Vec<(&'static str, String)>;

/// What is counted as it happens. The rest is read at each scrape.
#[derive(Clone)]
pub(crate) struct Metrics {
    phases: Family<Labels, Histogram, fn() -> Histogram>,
    leases: Family<Labels, Counter>,
    requests: Family<Labels, Counter>,
    restores_ms: Arc<Mutex<VecDeque<f64>>>,
}

fn label(name: &'static str, value: impl ToString) -> Labels {
    // The encoder writes a value as it is.
    vec![(name, value.to_string().replace(['"', '\\', '\n'], "_"))]
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let phases = Family::<_, _, fn() -> Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.001, 2.0, 18))
        });
        Self { phases, leases: Family::default(), requests: Family::default(), restores_ms: Arc::default() }
    }

    pub(crate) fn take(&self, measure: Measure) {
        match measure {
            Measure::Phase(phase, time) => {
                self.phases.get_or_create(&label("phase", phase)).observe(time.as_secs_f64());
                if phase == "restore" {
                    let mut latest = lock(&self.restores_ms);
                    latest.push_back(time.as_secs_f64() * 1000.0);
                    if latest.len() > LATEST_RESTORES {
                        latest.pop_front();
                    }
                }
            }
            Measure::Pool { hit } => _ = self.leases(hit).inc(),
        }
    }

    pub(crate) fn leases(&self, from_pool: bool) -> Counter {
        self.leases.get_or_create(&label("pool", if from_pool { "hit" } else { "miss" })).clone()
    }

    pub(crate) fn latest_restores_ms(&self) -> Vec<f64> {
        lock(&self.restores_ms).iter().copied().collect()
    }

    pub(crate) fn count_request(&self, status: StatusCode) {
        self.requests.get_or_create(&label("status", status.as_u16())).inc();
    }
}

fn gauges(registry: &mut Registry, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
    let family = Family::<Labels, Gauge>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).set(value.try_into().unwrap_or(i64::MAX));
    }
    registry.register(name, help, family);
}

pub(crate) async fn render(state: &State) -> Result<String> {
    let mut registry = Registry::with_prefix("rewarm");
    let Metrics { phases, leases, requests, .. } = state.metrics.clone();
    registry.register("restore_phase_seconds", "How long each phase of getting a VM took", phases);
    registry.register("leases", "Leases of images, by whether the pool had a VM", leases);
    registry.register("http_requests", "Requests to the API over TCP", requests);

    let vms = state.runtime.list_here();
    let count = |wanted| vms.iter().filter(|vm| vm.state == wanted).count();
    let counts = [
        ("running", count(VmState::Running)),
        ("paused", count(VmState::Paused)),
        ("stopped", count(VmState::Stopped)),
        ("warm", state.runtime.warm_vms()),
    ];
    gauges(&mut registry, "vms", "VMs", counts.map(|(name, count)| (label("state", name), count as u64)));

    let images = state.runtime.images().list();
    let images =
        images.iter().map(|image| state.describe_image(image, None)).collect::<Result<Vec<_>, _>>()?;
    let age = |image: &ImageInfo| {
        (label("image", &image.name), image.fresh.elapsed().unwrap_or_default().as_secs())
    };
    gauges(
        &mut registry,
        "image_age_seconds",
        "Since each image was known to be up to date",
        images.iter().map(age),
    );

    let storage = Arc::clone(&state.storage);
    let stats = rewarm_machine::blocking(move || storage.store().stats()).await?;
    let sizes = [
        ("unique", stats.unique_bytes),
        ("stored", stats.stored_bytes),
        ("index", stats.index_bytes),
        ("cache", stats.cache_bytes),
    ];
    gauges(
        &mut registry,
        "store_bytes",
        "The store's size",
        sizes.map(|(name, size)| (label("kind", name), size)),
    );

    let (tokens, cost) =
        (Family::<Labels, Counter>::default(), Family::<Labels, Counter<f64, AtomicU64>>::default());
    for (model, rewarm_sessions::Spent { usage, cost: spent }) in state.sessions.spent() {
        cost.get_or_create(&label("model", &model)).inc_by(spent);
        for (kind, count) in [
            ("input", usage.input_tokens),
            ("output", usage.output_tokens),
            ("cache_read", usage.cache_read_tokens),
            ("cache_write", usage.cache_write_tokens),
        ] {
            tokens.get_or_create(&[label("model", &model), label("kind", kind)].concat()).inc_by(count);
        }
    }
    registry.register("model_tokens", "Tokens of requests to models", tokens);
    registry.register("model_cost", "Their cost, in the `currency` under [sessions]", cost);

    let mut text = String::new();
    let encoded = prometheus_client::encoding::text::encode(&mut text, &registry);
    encoded.map(|()| text).map_err(|error| Error::new(Code::Internal, error))
}
