from ablation_hooks import Metric, Task, register_task


@register_task("margin")
class Margin(Task):
    rival: int = 1
    parallel = True
    metrics = (Metric("margin", unit="logits"),)

    def examples(self):
        return {
            "en": ["The baker opens early.", "The garden is empty.", "The children are brothers."],
            "de": ["Die Bäckerin öffnet früh.", "Der Garten ist leer.", "Die Kinder sind Brüder."],
        }

    def score(self, outputs, batch):
        return outputs.logits[:, 0] - outputs.logits[:, self.rival]
