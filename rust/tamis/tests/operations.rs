//! They run on the CPU, or on the first GPU if TAMIS_TEST_DEVICE is cuda.
use tamis::{sys, Bf16, Context, Device, Element, Gguf, Matrix, Order, Result, Sampling, Type};

const CPU: Device = Device::Cpu { threads: 2 };
const Q8_0: Type = Type(sys::TAMIS_Q8_0);

fn context() -> Context {
    let on_gpu = std::env::var("TAMIS_TEST_DEVICE").as_deref() == Ok("cuda");
    Context::new(if on_gpu { Device::Cuda(0) } else { CPU }).unwrap()
}

fn bf16(value: f32) -> Bf16 {
    Bf16((value.to_bits() >> 16) as u16)
}

/// Four rows of 32. Row r is r, then zeros, then 127, so that Q8_0 holds it exactly.
fn table(context: &Context) -> Result<Matrix<'_>> {
    let weight = |at: usize| [at / 32, 0, 127][(at % 32 + 29) / 30] as f32;
    let bytes = Context::new(CPU)?.quantize(Q8_0, 4, 32, &(0..128).map(weight).collect::<Vec<_>>())?;
    Matrix::from_bytes(context, Q8_0, 4, 32, &bytes)
}

fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn chosen_rows() -> Result<()> {
    let context = context();
    let mut rows = Matrix::zeros::<Bf16>(&context, 2, 32)?;
    context.dequantize(
        &table(&context)?,
        Some(&Matrix::from_slice(&context, 1, 2, &[3i64, -1])?),
        &mut rows,
    )?;
    let mut expected = [bf16(0.0); 64];
    (expected[0], expected[31]) = (bf16(3.0), bf16(127.0));
    assert_eq!(rows.to_vec::<Bf16>()?, expected);
    Ok(())
}

#[test]
fn products() -> Result<()> {
    let context = context();
    let (weights, mut input) = (table(&context)?, Matrix::zeros::<Bf16>(&context, 1, 32)?);
    input.write(&(0..32).map(|at| bf16(if at == 0 { 127.0 } else { 0.0 })).collect::<Vec<_>>())?;
    let biases = [0.5f32, 1.5, 2.5, 3.5];
    let mut output = Matrix::zeros::<f32>(&context, 1, 4)?;
    context.matmul(&weights, &input, Some(&Matrix::from_slice(&context, 1, 4, &biases)?), &mut output)?;
    assert_eq!(output.to_vec::<f32>()?, [0.5, 128.5, 256.5, 384.5]);

    let (ids, bias) =
        (Matrix::from_slice(&context, 1, 3, &[1, -1, 0])?, Matrix::from_slice(&context, 2, 2, &biases)?);
    let mut output = Matrix::zeros::<f32>(&context, 3, 2)?;
    context.matmul_experts(&weights, 2, &ids, &input, Some(&bias), &mut output)?;
    assert_eq!(output.to_vec::<f32>()?, [256.5, 384.5, 0.0, 0.0, 0.5, 128.5]);
    Ok(())
}

#[test]
fn sorts_are_stable_and_the_workspace_grows() -> Result<()> {
    let context = context();
    for count in [0, 5, 3000, 100_000] {
        let values: Vec<i32> = (0..count as i32).map(|at| at * 7919 % 1009 - 500).collect();
        let mut keys = Matrix::from_slice(&context, 1, count, &values)?;
        let mut indices = Matrix::zeros::<u64>(&context, 1, count)?;
        context.argsort(&keys, Order::Descending, &mut indices)?;
        let mut expected: Vec<u64> = (0..count as u64).collect();
        expected.sort_by_key(|&at| -values[at as usize]);
        assert_eq!(indices.to_vec::<u64>()?, expected);
        context.sort(&mut keys, Order::Ascending)?;
        assert!(keys.to_vec::<i32>()?.into_iter().eq(expected.iter().rev().map(|&at| values[at as usize])));
    }
    Ok(())
}

#[test]
fn top_k_of_ragged_rows() -> Result<()> {
    let context = context();
    let keys = Matrix::from_slice(&context, 2, 3, &[5f32, 1.0, 7.0, 3.0, 9.0, 2.0])?;
    let (mut indices, mut values) =
        (Matrix::zeros::<i32>(&context, 2, 2)?, Matrix::zeros::<f32>(&context, 2, 2)?);
    context.topk(&keys, Order::Descending, None, &mut indices, Some(&mut values))?;
    assert_eq!((indices.to_vec()?, values.to_vec()?), (vec![2, 0, 1, 0], vec![7f32, 5.0, 9.0, 3.0]));
    let lengths = Matrix::from_slice(&context, 1, 2, &[3u32, 1])?;
    context.topk(&keys, Order::Ascending, Some(&lengths), &mut indices, None)?;
    assert_eq!(indices.to_vec::<i32>()?, [1, 0, 0, -1]);
    Ok(())
}

#[test]
fn each_row_is_drawn_with_its_own_settings() -> Result<()> {
    let context = context();
    let logits = Matrix::from_slice(&context, 64, 3, &[0f32, -50.0, 0.1].repeat(64))?;
    let mut settings: Vec<_> = (0..64).map(|seed| Sampling { seed, ..Default::default() }).collect();
    settings[..32].iter_mut().for_each(|row| row.temperature = 0.0);
    let tokens = context.sample(&logits, &settings)?;
    assert_eq!(tokens[..32], [2; 32]);
    assert!(tokens[32..].contains(&0) && tokens[32..].contains(&2) && !tokens.contains(&1));
    assert_eq!(context.sample(&logits, &settings)?, tokens);
    assert_refused(context.sample(&logits, &settings[1..]), "not 63");
    settings[7].top_p = 2.0;
    assert_refused(context.sample(&logits, &settings), "row 7 has a setting");
    Ok(())
}

#[test]
fn mistakes_are_errors() -> Result<()> {
    let (context, other) = (context(), context());
    let mut floats = Matrix::zeros::<f32>(&context, 2, 32)?;
    assert_refused(context.dequantize(&table(&context)?, None, &mut floats), "output must be 4 x 32");
    assert_refused(other.sort(&mut floats, Order::Ascending), "another context");
    assert_refused(floats.to_vec::<i32>(), "is F32, not I32");
    assert_refused(floats.write(&[0f32; 63]), "64 elements");
    assert_refused(Matrix::from_bytes(&context, Q8_0, 1, 32, &[0; 33]), "takes 34 bytes");
    assert_refused(Matrix::from_bytes(&context, Q8_0, 1, 31, &[]), "cannot have 31");
    assert_refused(Matrix::from_bytes(&context, Type(5), 0, 0, &[]), "type 5");
    assert_refused(Matrix::zeros::<u64>(&context, usize::MAX / 4, 2), "too large");
    assert_refused(f32::TYPE.row_bytes(usize::MAX), "cannot have");
    assert_eq!(Matrix::zeros::<u8>(&context, 1 << 30, 1 << 30).unwrap_err().status, sys::TAMIS_OUT_OF_MEMORY);
    assert_eq!(Gguf::open(&context, "absent.gguf").unwrap_err().status, sys::TAMIS_IO_ERROR);
    assert_eq!(Context::new(Device::Cuda(999)).unwrap_err().status, sys::TAMIS_NO_DEVICE);
    Ok(())
}
