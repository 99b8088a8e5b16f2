//! Rewrites SmolLM2 and SmolLM3 from the files that their makers publish into the one that llama.cpp loads.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde_json::Value;

const ALIGNMENT: usize = 32;
/// GGUF's numbers for the types of tensors.
const FLOAT32: u32 = 0;
const BFLOAT16: u32 = 30;

/// From the makers' names to GGUF's.
const NAMES: [(&str, &str); 12] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// A value after the number of its type.
fn typed(kind: u32, value: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes(), value].concat()
}

fn list(kind: u32, items: Vec<Vec<u8>>) -> Vec<u8> {
    typed(9, &typed(kind, &[(items.len() as u64).to_le_bytes().to_vec(), items.concat()].concat()))
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap().try_into().unwrap()
}

fn settings(config: &Value, tokenizer: &Value) -> Vec<(String, Vec<u8>)> {
    let whole = |name: &str| typed(4, &u32::try_from(number(&config[name])).unwrap().to_le_bytes());
    let real = |name: &str| typed(6, &config[name].to_string().parse::<f32>().unwrap().to_le_bytes());
    let architecture = config["model_type"].as_str().unwrap();
    let mut tokens = vec![(String::new(), 1_i32); number(&config["vocab_size"])];
    for (token, id) in tokenizer["model"]["vocab"].as_object().unwrap() {
        tokens[number(id)].0.clone_from(token);
    }
    for added in tokenizer["added_tokens"].as_array().unwrap() {
        let kind = if added["special"] == true { 3 } else { 4 };
        tokens[number(&added["id"])] = (added["content"].as_str().unwrap().to_owned(), kind);
    }
    let merge = |merge: &Value| match merge.as_array() {
        Some(pair) => text(&format!("{} {}", pair[0].as_str().unwrap(), pair[1].as_str().unwrap())),
        None => text(merge.as_str().unwrap()),
    };
    let settings = [
        ("general.architecture", typed(8, &text(architecture))),
        ("*.context_length", whole("max_position_embeddings")),
        ("*.embedding_length", whole("hidden_size")),
        ("*.block_count", whole("num_hidden_layers")),
        ("*.feed_forward_length", whole("intermediate_size")),
        ("*.attention.head_count", whole("num_attention_heads")),
        ("*.attention.head_count_kv", whole("num_key_value_heads")),
        ("*.attention.layer_norm_rms_epsilon", real("rms_norm_eps")),
        ("*.rope.freq_base", real("rope_theta")),
        ("tokenizer.ggml.model", typed(8, &text("gpt2"))),
        ("tokenizer.ggml.pre", typed(8, &text(if architecture == "llama" { "smollm" } else { "smaug-bpe" }))),
        ("tokenizer.ggml.tokens", list(8, tokens.iter().map(|(token, _)| text(token)).collect())),
        (
            "tokenizer.ggml.token_type",
            list(5, tokens.iter().map(|(_, kind)| kind.to_le_bytes().to_vec()).collect()),
        ),
        (
            "tokenizer.ggml.merges",
            list(8, tokenizer["model"]["merges"].as_array().unwrap().iter().map(merge).collect()),
        ),
        ("tokenizer.ggml.bos_token_id", whole("bos_token_id")),
        ("tokenizer.ggml.eos_token_id", whole("eos_token_id")),
    ];
    settings.into_iter().map(|(name, value)| (name.replace('*', architecture), value)).collect()
}

/// A tensor of bfloat16, and where it lies.
struct Tensor {
    name: String,
    /// The length of a row comes first.
    shape: Vec<usize>,
    file: File,
    offset: usize,
}

impl Tensor {
    /// llama.cpp takes vectors only as float32.
    fn is_widened(&self) -> bool {
        self.shape.len() == 1
    }

    fn stored_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * if self.is_widened() { 4 } else { 2 }
    }

    fn converted(&self, head_rows: usize) -> Vec<u8> {
        let mut bytes = vec![0; self.shape.iter().product::<usize>() * 2];
        self.file.read_exact_at(&mut bytes, self.offset as u64).unwrap();
        if self.is_widened() {
            return bytes.as_chunks().0.iter().flat_map(|&[low, high]| [0, 0, low, high]).collect();
        } else if !self.name.contains("attn_q") && !self.name.contains("attn_k") {
            return bytes;
        }
        // llama.cpp rotates neighbouring rows of a head, and the original its two halves.
        let rows: Vec<_> = bytes.chunks(2 * self.shape[0]).collect();
        let original = |index: usize| {
            let within = index % head_rows;
            rows[index - within + within / 2 + within % 2 * head_rows / 2]
        };
        (0..rows.len()).map(original).collect::<Vec<_>>().concat()
    }
}

fn tensors(path: &Path) -> Vec<Tensor> {
    let file = File::open(path).unwrap();
    let mut length = [0; 8];
    file.read_exact_at(&mut length, 0).unwrap();
    let mut table = vec![0; usize::from_le_bytes(length)];
    file.read_exact_at(&mut table, 8).unwrap();
    let start = 8 + table.len();
    let mut table: serde_json::Map<String, Value> = serde_json::from_slice(&table).unwrap();
    table.remove("__metadata__");
    let tensor = |(name, entry): (String, Value)| Tensor {
        name: NAMES.iter().fold(name, |name, (theirs, ours)| name.replace(theirs, ours)),
        shape: entry["shape"].as_array().unwrap().iter().rev().map(number).collect(),
        file: file.try_clone().unwrap(),
        offset: start + number(&entry["data_offsets"][0]),
    };
    table.into_iter().map(tensor).collect()
}

pub(crate) fn convert(folder: &Path, target: &Path) {
    let read = |name: &str| fs::read(folder.join(name)).expect("`scripts/peers full` has been run");
    let [config, tokenizer] =
        ["config.json", "tokenizer.json"].map(|name| serde_json::from_slice::<Value>(&read(name)).unwrap());
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let parts = paths.filter(|path| path.extension().is_some_and(|kind| kind == "safetensors"));
    let tensors: Vec<_> = parts.flat_map(|path| tensors(&path)).collect();

    let settings = settings(&config, &tokenizer);
    let mut head =
        [&b"GGUF\x03\0\0\0"[..], &tensors.len().to_le_bytes(), &settings.len().to_le_bytes()].concat();
    head.extend(settings.into_iter().flat_map(|(name, value)| [text(&name), value].concat()));
    let mut offset = 0_usize;
    for tensor in &tensors {
        head.extend(text(&tensor.name));
        head.extend(u32::try_from(tensor.shape.len()).unwrap().to_le_bytes());
        head.extend(tensor.shape.iter().flat_map(|size| size.to_le_bytes()));
        head.extend(typed(if tensor.is_widened() { FLOAT32 } else { BFLOAT16 }, &offset.to_le_bytes()));
        offset += tensor.stored_bytes().next_multiple_of(ALIGNMENT);
    }
    let head_rows = number(&config["hidden_size"]) / number(&config["num_attention_heads"]);
    let mut file = BufWriter::new(File::create(target).unwrap());
    for mut bytes in [head].into_iter().chain(tensors.iter().map(|tensor| tensor.converted(head_rows))) {
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        file.write_all(&bytes).unwrap();
    }
    file.flush().unwrap();
}
