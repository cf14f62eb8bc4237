"""Fine-tune a vision-language model to choose the next action, and score it on videos that it has not seen.

pip install ".[vlm]"
lilymix tours export youtube-vln --videos videos --format messages --output_dir steps
python examples/run_vlm_navigation.py --dataset steps --output_dir vlm
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from datasets import Dataset, load_dataset
from tqdm.auto import tqdm
from transformers import AutoModelForImageTextToText, AutoProcessor, HfArgumentParser
from trl import SFTConfig, SFTTrainer

ACTION = re.compile(r"\b(forward|left|right|stop)\b")


@dataclass
class ScriptArguments:
    dataset: str = field(metadata={"help": "The output of `lilymix tours export`: a folder or a Hub id."})
    model_name_or_path: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    image_size: int = field(default=512, metadata={"help": "For SmolVLM, the pixels of a frame: a multiple of 64."})
    eval_samples: int = field(default=500, metadata={"help": "How many held-out steps to score."})


def split_by_video(name: str) -> tuple[Dataset, Dataset]:
    """The export's own splits or, if it has no test split, a fifth of its videos against the rest."""
    splits = load_dataset(name)
    if "test" in splits:
        return splits["train"], splits["test"]
    steps, videos = splits["train"], list(splits["train"]["video_id"])
    if len(set(videos)) < 2:
        raise SystemExit(f"{name} has one video, so none can be held out. Export at least two.")
    held_out = set(sorted(set(videos))[::5])
    train, test = ([row for row, video in enumerate(videos) if (video in held_out) == held] for held in (False, True))
    return steps.select(train), steps.select(test)


def as_prompt_and_completion(batch: dict[str, Any]) -> dict[str, Any]:
    """In this form trl takes the loss on the answer alone."""
    turns = batch["messages"]
    return {"images": batch["images"], "prompt": [t[:1] for t in turns], "completion": [t[1:] for t in turns]}


@torch.no_grad()
def answer(model: Any, processor: Any, step: dict[str, Any]) -> str | None:
    text = processor.apply_chat_template(step["messages"][:1], add_generation_prompt=True)
    inputs = processor(text=text, images=step["images"], add_special_tokens=False, return_tensors="pt").to(model.device)
    tokens = model.generate(**inputs, max_new_tokens=8, do_sample=False, use_cache=True)
    found = ACTION.search(processor.decode(tokens[0, inputs["input_ids"].shape[1] :]))
    return found and found[0]


def main() -> None:
    parser = HfArgumentParser([ScriptArguments, SFTConfig])
    accelerated = torch.accelerator.is_available()
    # A text that is cut to a length would lose its answer.
    parser.set_defaults(max_length=None, bf16=accelerated, gradient_checkpointing=accelerated, learning_rate=1e-4)
    script, args = parser.parse_args_into_dataclasses()
    train, test = split_by_video(script.dataset)
    test = test.shuffle(args.seed).select(range(min(script.eval_samples, len(test))))

    processor = AutoProcessor.from_pretrained(script.model_name_or_path)
    model = AutoModelForImageTextToText.from_pretrained(script.model_name_or_path, dtype=torch.float32)
    if model.config.model_type in ("idefics3", "smolvlm"):  # by default these cut each frame into 17 pictures
        images, side = processor.image_processor, {"longest_edge": script.image_size}
        images.do_image_splitting, images.size, images.max_image_size = False, side, side
        processor.image_seq_len = (script.image_size // model.config.vision_config.patch_size) ** 2
        processor.image_seq_len //= model.config.scale_factor**2
        model.model.vision_model.requires_grad_(False)

    examples = train.select_columns(["messages", "images"]).with_transform(as_prompt_and_completion)
    trainer = SFTTrainer(model, args, train_dataset=examples, processing_class=processor)
    trainer.train(args.resume_from_checkpoint)
    trainer.save_model()

    if trainer.is_world_process_zero():
        model.eval()
        right = sum(answer(model, processor, step) == step["action"] for step in tqdm(test, "Scoring"))
        ((commonest, _),) = Counter(train["action"]).most_common(1)
        print(f"Held-out action accuracy: {right / len(test):.1%} of {len(test)} steps")
        print(f"Always answering {commonest!r}: {Counter(test['action'])[commonest] / len(test):.1%}")


if __name__ == "__main__":
    main()
