//! Finds the tokens whose embeddings have the largest products with a given token's, and draws one of them.
//!
//! usage: similar_tokens MODEL.gguf TOKEN_ID
use tamis::{Context, Device, Gguf, Matrix, Order, Sampling};

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let (path, token) = match &arguments[1..] {
        [path, token] => (path, token.parse::<u32>()?),
        _ => return Err("usage: similar_tokens MODEL.gguf TOKEN_ID".into()),
    };
    let context = Context::new(Device::Auto)?;
    let table = Gguf::open(&context, path)?.load(&context, "token_embd.weight")?;
    let (vocabulary, width) = table.shape();
    if token as usize >= vocabulary {
        return Err(format!("the model has only {vocabulary} tokens").into());
    }
    println!("{vocabulary} x {width} of {:?}, on {}", table.kind(), context.device_name()?);

    let mut embedding = Matrix::zeros::<f32>(&context, 1, width)?;
    context.dequantize(&table, Some(&Matrix::from_slice(&context, 1, 1, &[token])?), &mut embedding)?;
    let mut scores = Matrix::zeros::<f32>(&context, 1, vocabulary)?;
    context.matmul(&table, &embedding, None, &mut scores)?;

    let mut best = Matrix::zeros::<u32>(&context, 1, 5)?;
    context.topk(&scores, Order::Descending, None, &mut best, None)?;
    println!("largest products: {:?}", best.to_vec::<u32>()?);
    let drawn = context.sample(&scores, &[Sampling { top_k: 5, seed: 1, ..Default::default() }])?;
    println!("drawn: {}", drawn[0]);
    Ok(())
}

fn main() {
    if let Err(error) = run() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}
