"""BiomedCLIP's kind: a plain ViT with BERT as its text encoder, built of CLIP's parts so that the same hooks serve."""

from typing import Any

import torch
from torch import nn
from transformers import CLIPConfig, CLIPModel
from transformers.models.clip.modeling_clip import CLIPEncoderLayer, CLIPTextEmbeddings

from modeling_common.backbone_clip import ClipBackbone


class BertClipConfig(CLIPConfig):
    """CLIP's config, under a type that only our code opens."""

    model_type = "bert-clip"


class _BertEmbeddings(CLIPTextEmbeddings):
    """BERT normalises its embeddings."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.layer_norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.layer_norm(super().forward(input_ids))


class _BertLayer(CLIPEncoderLayer):
    """BERT normalises after each block, where CLIP does before."""

    def forward(self, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        hidden = self.layer_norm1(hidden + self.self_attn(hidden, mask)[0])
        return self.layer_norm2(hidden + self.mlp(hidden))


class BertClipModel(CLIPModel):
    """Holds the weights; `BertClipBackbone` reads text with them. Two biases lie within the position embeddings."""

    config_class = BertClipConfig

    def __init__(self, config: BertClipConfig) -> None:
        super().__init__(config)
        text, settings = self.text_model, config.text_config
        text.embeddings = _BertEmbeddings(settings)
        text.encoder.layers = nn.ModuleList(_BertLayer(text.config) for _ in text.encoder.layers)
        text.final_layer_norm = self.vision_model.pre_layrnorm = nn.Identity()
        middle = (settings.hidden_size + config.projection_dim) // 2
        self.text_projection = nn.Sequential(
            nn.Linear(settings.hidden_size, middle, False), nn.GELU(), nn.Linear(middle, config.projection_dim, False)
        )

    def _init_weights(self, module: nn.Module) -> None:
        """Its weights always come from a checkpoint, and CLIP's rules expect other parts."""
        if module is not self:
            super()._init_weights(module)


class BertClipBackbone(ClipBackbone):
    """The adapter of a ViT with BERT, such as BiomedCLIP."""

    model_class = BertClipModel
    causal_text = False

    def _allowed(self, lengths: torch.Tensor, length: int) -> torch.Tensor:
        return self._attending(lengths, length)[:, None].expand(-1, length, -1)

    def _attending(self, lengths: torch.Tensor, length: int) -> torch.Tensor:
        return torch.arange(length, device=self.device) < lengths[:, None]

    def _pooled_position(self, lengths: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(lengths)

    def read_text(
        self, input_ids: torch.Tensor, lengths: torch.Tensor, visible: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if visible is not None:  # the pooled token comes first here: it sees all, and so must not be seen
            visible = visible.clone()
            visible[:, :, 0], visible[:, 0] = False, True
        return super().read_text(input_ids, lengths, visible)

    def _lengths(self, input_ids: torch.Tensor) -> torch.Tensor:
        return (input_ids != self.tokenizer.pad_token_id).sum(1)
