"""Writing passes and running them in order."""

from passes.manager.builder import Builder
from passes.manager.context import Context, Hook, PassRecord
from passes.manager.patterns import Const, Either, Op
from passes.manager.pipeline import Pipeline
from passes.manager.registry import register_pass, register_pipeline
from passes.manager.report import Report
from passes.manager.rules import Declined, Outcome, Rule, apply_rules, rule

__all__ = [
    "Builder",
    "Const",
    "Context",
    "Declined",
    "Either",
    "Hook",
    "Op",
    "Outcome",
    "PassRecord",
    "Pipeline",
    "Report",
    "Rule",
    "apply_rules",
    "register_pass",
    "register_pipeline",
    "rule",
]
