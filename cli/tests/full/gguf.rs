//! Rewrites SmolLM2 from the files that its makers publish into the one that llama.cpp loads.

use std::path::Path;

use serde_json::Value;

const ALIGNMENT: usize = 32;

/// From the names in `model.safetensors` to GGUF's.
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

fn settings(config: &Value, tokenizer: &Value) -> Vec<(&'static str, Vec<u8>)> {
    let whole = |name: &str| typed(4, &u32::try_from(number(&config[name])).unwrap().to_le_bytes());
    let real = |name: &str| typed(6, &config[name].to_string().parse::<f32>().unwrap().to_le_bytes());
    let mut tokens: Vec<_> = tokenizer["model"]["vocab"].as_object().unwrap().iter().collect();
    tokens.sort_by_key(|(_, id)| number(id));
    let specials = tokenizer["added_tokens"].as_array().unwrap();
    let kind = |id: &Value| if specials.iter().any(|special| special["id"] == *id) { 3_i32 } else { 1 };
    let merges = tokenizer["model"]["merges"].as_array().unwrap();
    vec![
        ("general.architecture", typed(8, &text("llama"))),
        ("llama.context_length", whole("max_position_embeddings")),
        ("llama.embedding_length", whole("hidden_size")),
        ("llama.block_count", whole("num_hidden_layers")),
        ("llama.feed_forward_length", whole("intermediate_size")),
        ("llama.attention.head_count", whole("num_attention_heads")),
        ("llama.attention.head_count_kv", whole("num_key_value_heads")),
        ("llama.attention.layer_norm_rms_epsilon", real("rms_norm_eps")),
        ("llama.rope.freq_base", real("rope_theta")),
        ("tokenizer.ggml.model", typed(8, &text("gpt2"))),
        ("tokenizer.ggml.pre", typed(8, &text("smollm"))),
        ("tokenizer.ggml.tokens", list(8, tokens.iter().map(|(token, _)| text(token)).collect())),
        (
            "tokenizer.ggml.token_type",
            list(5, tokens.iter().map(|(_, id)| kind(id).to_le_bytes().to_vec()).collect()),
        ),
        (
            "tokenizer.ggml.merges",
            list(8, merges.iter().map(|merge| text(merge.as_str().unwrap())).collect()),
        ),
        ("tokenizer.ggml.bos_token_id", whole("bos_token_id")),
        ("tokenizer.ggml.eos_token_id", whole("eos_token_id")),
    ]
}

/// Every tensor goes from bfloat16 to float32.
pub(crate) fn convert(folder: &Path) -> Vec<u8> {
    let read = |name: &str| std::fs::read(folder.join(name)).expect("`scripts/peers full` has been run");
    let [config, tokenizer] =
        ["config.json", "tokenizer.json"].map(|name| serde_json::from_slice::<Value>(&read(name)).unwrap());
    let file = read("model.safetensors");
    let (length, rest) = file.split_first_chunk().unwrap();
    let (table, weights) = rest.split_at(usize::from_le_bytes(*length));
    let mut table: serde_json::Map<String, Value> = serde_json::from_slice(table).unwrap();
    table.remove("__metadata__");

    let settings = settings(&config, &tokenizer);
    let mut head =
        [&b"GGUF\x03\0\0\0"[..], &table.len().to_le_bytes(), &settings.len().to_le_bytes()].concat();
    head.extend(settings.into_iter().flat_map(|(name, value)| [text(name), value].concat()));
    let (mut data, head_rows) =
        (Vec::new(), number(&config["hidden_size"]) / number(&config["num_attention_heads"]));
    for (name, tensor) in table {
        let name = NAMES.iter().fold(name, |name, (theirs, ours)| name.replace(theirs, ours));
        let shape: Vec<_> = tensor["shape"].as_array().unwrap().iter().rev().map(number).collect();
        head.extend([text(&name), u32::try_from(shape.len()).unwrap().to_le_bytes().to_vec()].concat());
        head.extend(
            shape.iter().flat_map(|size| size.to_le_bytes()).chain(typed(0, &data.len().to_le_bytes())),
        );
        let bytes = &weights[number(&tensor["data_offsets"][0])..number(&tensor["data_offsets"][1])];
        let rows: Vec<_> = bytes.chunks(2 * shape[0]).collect();
        // llama.cpp rotates neighbouring rows of a head, and the original its two halves.
        let is_rotated = name.contains("attn_q") || name.contains("attn_k");
        for index in 0..rows.len() {
            let (start, within) = (index / head_rows * head_rows, index % head_rows);
            let row = rows[if is_rotated { start + within / 2 + within % 2 * head_rows / 2 } else { index }];
            data.extend(row.as_chunks().0.iter().flat_map(|&[low, high]| [0, 0, low, high]));
        }
        data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
    }
    head.resize(head.len().next_multiple_of(ALIGNMENT), 0);
    [head, data].concat()
}
