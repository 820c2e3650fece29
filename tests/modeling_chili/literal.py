"""Section 4 of the CHILI paper, one head and one patch at a time, in float64, sharing no code with the product."""

import numpy as np
import torch
from scipy.ndimage import median_filter


def _clip_messages(model, pixels):
    vision = model.vision_model
    output = vision(pixel_values=pixels[None], output_attentions=True, output_hidden_states=True)
    norm = vision.post_layernorm
    sigma = (output.last_hidden_state[0, 0].var(correction=0) + norm.eps).sqrt()
    for layer, stream, attention in zip(vision.encoder.layers, output.hidden_states, output.attentions, strict=False):
        block = layer.self_attn
        values = block.v_proj(layer.layer_norm1(stream))[0]
        for head in range(block.num_heads):
            own = slice(head * block.head_dim, (head + 1) * block.head_dim)
            for token in range(1, len(values)):
                written = block.out_proj.weight[:, own] @ (attention[0, head, 0, token] * values[token, own])
                yield model.visual_projection(norm.weight * (written - written.mean()) / sigma)


def _siglip_messages(model, pixels):
    tokens = model.vision_model(pixel_values=pixels[None]).last_hidden_state
    pool = model.vision_model.head
    block = pool.attention
    attention = block(pool.probe, tokens, tokens, average_attn_weights=False)[1]
    values = tokens[0] @ block.in_proj_weight.chunk(3)[2].T + block.in_proj_bias.chunk(3)[2]
    for head in range(block.num_heads):
        own = slice(head * block.head_dim, (head + 1) * block.head_dim)
        for token in range(len(values)):
            yield block.out_proj.weight[:, own] @ (attention[0, head, 0, token] * values[token, own])


@torch.no_grad()
def head_maps(model, pixels, input_ids):
    """A[l, h] of one image and one text: (layers * heads, rows, columns)."""
    pixels = pixels.double()
    text = model.get_text_features(input_ids=input_ids[None]).pooler_output[0]
    image = model.get_image_features(pixel_values=pixels[None]).pooler_output[0]
    messages = (_clip_messages if model.config.model_type == "clip" else _siglip_messages)(model, pixels)
    side = model.config.vision_config.image_size // model.config.vision_config.patch_size
    return np.array([float(m @ text / text.norm() / image.norm()) for m in messages]).reshape(-1, side, side)


def filtered(maps):
    return np.stack([median_filter(one, size=3, mode="nearest") for one in maps])
