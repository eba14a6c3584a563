"""Train the practice model: SD 1.5's classes at toy size, drawing coloured shapes.

    python tools/train_practice_model.py [--out DIR] [--fraction 0.02]

Everything is seeded and the training pictures are drawn here, so nothing is downloaded.
"""

import argparse
import json
import math
import random
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from PIL import Image, ImageDraw
from torch.nn import functional
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

RESOURCES = Path(__file__).resolve().parents[1] / "resources" / "sdkiln_resources"
SEED = 20
VAE_STEPS, UNET_STEPS = 3500, 9000
PICTURES_PER_SIZE = 700
BACKGROUND = (240, 236, 228)
COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 165, 70),
    "blue": (40, 85, 220),
    "yellow": (245, 205, 30),
    "purple": (140, 55, 190),
    "orange": (245, 130, 25),
}
SHAPES = ("circle", "square", "triangle")
CAPTIONS = ("a {}", "a {}", "{}", "an {}", "the {}", "a picture of a {}", "a photo of a {}", "one big {}")
# The default size is listed more than once so that it is trained most.
SIZES = ((128, 192), (128, 192), (128, 192), (128, 128), (192, 128), (96, 128), (64, 96), (96, 64), (64, 64))


def draw(rng: random.Random, size: tuple[int, int]) -> tuple[torch.Tensor, str]:
    """One picture in -1..1 and its subject, such as "red circle"."""
    colour, shape = rng.choice(list(COLOURS)), rng.choice(SHAPES)
    oversample = 3
    width, height = (side * oversample for side in size)
    radius = min(width, height) * rng.uniform(0.30, 0.37)
    x, y = width * rng.uniform(0.45, 0.55), height * rng.uniform(0.43, 0.57)
    canvas = Image.new("RGB", (width, height), BACKGROUND)
    pen = ImageDraw.Draw(canvas)
    if shape == "circle":
        pen.circle((x, y), radius, COLOURS[colour])
    elif shape == "square":
        pen.regular_polygon((x, y, radius * 1.25), 4, fill=COLOURS[colour])
    else:
        pen.regular_polygon((x, y + radius * 0.3, radius * 1.3), 3, fill=COLOURS[colour])
    pixels = np.array(canvas.reduce(oversample), np.float32) / 127.5 - 1
    return torch.from_numpy(pixels).permute(2, 0, 1), f"{colour} {shape}"


def caption(rng: random.Random, subject: str) -> str:
    if rng.random() < 0.1:
        return ""  # teaches the unconditional half of guidance
    text = rng.choice(CAPTIONS).format(subject)
    if rng.random() < 0.25:  # teaches it to pass over words that it does not know
        unknown = "".join(rng.choices("abcdefghijklmnopqrstuvwxyz ,", k=rng.randint(1, 14)))
        text = rng.choice((f"{text} {unknown}", f"{unknown} {text}"))
    return text


def make_tokenizer() -> Any:
    """CLIP's tokenizer, cut down to single bytes and the merges that spell the captions' words."""
    words = {f"{word}</w>" for word in " ".join([*COLOURS, *SHAPES, *CAPTIONS]).split()}
    vocabulary = RESOURCES / "clip_vocabulary"
    tokens = list(json.loads((vocabulary / "vocab.json").read_text("utf-8")))
    kept, merges = tokens[:512], []
    for line in (vocabulary / "merges.txt").read_text("utf-8").splitlines()[1:]:
        left, right = line.split()
        if left in kept and right in kept and any(left + right in word for word in words):
            kept.append(left + right)
            merges.append((left, right))
    ids = {token: index for index, token in enumerate(kept + tokens[-2:])}
    return CLIPTokenizer(vocab=ids, merges=merges, model_max_length=77)


def fit(name: str, parameters: Iterable[Any], steps: int, rate: float, loss_of: Callable[[], Any]) -> None:
    weights = list(parameters)
    optimizer = torch.optim.AdamW(weights, rate, betas=(0.9, 0.99), weight_decay=0.0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / 100) * (1 + math.cos(math.pi * step / steps)) / 2
    )
    started, recent = time.monotonic(), []
    for step in range(1, steps + 1):
        loss = loss_of()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        recent.append(loss.item())
        if step % 250 == 0 or step == steps:
            print(f"{name} {step}/{steps} loss {np.mean(recent):.4f} {time.monotonic() - started:.0f} s", flush=True)
            recent.clear()


def train_vae(rng: random.Random, steps: int) -> Any:
    vae = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(8, 16, 32, 32),
        norm_num_groups=4,
        sample_size=128,
        force_upcast=False,
    ).to(memory_format=torch.channels_last)

    def loss() -> Any:
        size = rng.choice(SIZES)
        count = max(2, 32_768 // math.prod(size))
        pictures = torch.stack([draw(rng, size)[0] for _ in range(count)]).to(memory_format=torch.channels_last)
        latents = vae.encode(pictures).latent_dist.mode()
        # Noise makes the decoder forgive the UNet's small errors; the last term keeps latents near unit scale.
        decoded = vae.decode(latents + 0.15 * torch.randn_like(latents)).sample
        error = functional.l1_loss(decoded, pictures) + functional.mse_loss(decoded, pictures)
        return error + 0.004 * latents.square().mean()

    fit("vae", vae.parameters(), steps, 2e-3, loss)
    vae.quant_conv.bias.data[4:] -= 12  # the variance was not trained, and img2img samples from it
    return vae.eval().to(memory_format=torch.contiguous_format)


@torch.no_grad()
def encode_pictures(rng: random.Random, vae: Any, count: int) -> dict[tuple[int, int], list[tuple[Any, str]]]:
    """Scaled latents with their subjects, by size. Sets the VAE's scaling factor."""
    encoded = {}
    for size in sorted(set(SIZES)):
        drawn = (draw(rng, size) for _ in range(count))
        encoded[size] = [(vae.encode(picture[None]).latent_dist.mode()[0], subject) for picture, subject in drawn]
    scale = round(1 / torch.stack([latent for latent, _ in encoded[SIZES[0]]]).square().mean().sqrt().item(), 4)
    vae.register_to_config(scaling_factor=scale)
    return {size: [(latent * scale, subject) for latent, subject in pairs] for size, pairs in encoded.items()}


def train_pipeline(fraction: float) -> Any:
    rng = random.Random(SEED)
    torch.manual_seed(SEED)
    torch.set_num_threads(1)  # the order of sums, and so the result, depends on the thread count
    vae = train_vae(rng, math.ceil(VAE_STEPS * fraction))
    examples = encode_pictures(rng, vae, math.ceil(PICTURES_PER_SIZE * fraction))
    tokenizer = make_tokenizer()
    text_encoder = CLIPTextModel(
        CLIPTextConfig(
            vocab_size=len(tokenizer),
            hidden_size=32,
            intermediate_size=64,
            projection_dim=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            bos_token_id=tokenizer.bos_token_id,
            eos_token_id=tokenizer.eos_token_id,
            pad_token_id=tokenizer.pad_token_id,
        )
    )
    unet = UNet2DConditionModel(
        sample_size=16,
        block_out_channels=(32, 64, 64),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=8,
        cross_attention_dim=32,
        attention_head_dim=2,
    )
    scheduler = DDIMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        clip_sample=False,
        set_alpha_to_one=False,
        steps_offset=1,
    )

    def loss() -> Any:
        batch = rng.choices(examples[rng.choice(SIZES)], k=12)
        latents = torch.stack([latent for latent, _ in batch])
        prompts = [caption(rng, subject) for _, subject in batch]
        tokens = tokenizer(prompts, padding="max_length", return_tensors="pt").input_ids
        # Shape and colour are settled at high noise, so those timesteps are drawn more often and weigh more.
        timesteps = (torch.rand(len(batch)) ** 0.7 * 1000).long().clamp(max=999)
        noise = torch.randn_like(latents)
        predicted = unet(scheduler.add_noise(latents, noise, timesteps), timesteps, text_encoder(tokens)[0]).sample
        weight = (1 / scheduler.alphas_cumprod[timesteps]).clamp(max=40)
        return ((predicted - noise).square().mean((1, 2, 3)) * weight).mean()

    fit("unet", [*unet.parameters(), *text_encoder.parameters()], math.ceil(UNET_STEPS * fraction), 1.5e-3, loss)
    return StableDiffusionPipeline(
        vae, text_encoder, tokenizer, unet, scheduler, None, None, requires_safety_checker=False
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Train SD Kiln's practice model.")
    parser.add_argument("--out", type=Path, default=RESOURCES / "practice_model")
    parser.add_argument("--fraction", type=float, default=1.0, help="share of the full training to run")
    arguments = parser.parse_args()
    pipeline = train_pipeline(arguments.fraction)
    for module in (pipeline.vae, pipeline.text_encoder, pipeline.unet):
        module.half()
    pipeline.save_pretrained(arguments.out)


if __name__ == "__main__":
    main()
