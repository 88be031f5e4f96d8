"""Writing passes and running them in order."""

from passes.manager.analyses import analyze, register_analysis
from passes.manager.builder import Builder
from passes.manager.context import Context, Hook, PassRecord
from passes.manager.errors import PassError
from passes.manager.in_memory import optimize
from passes.manager.joining import join
from passes.manager.patterns import Const, Either, Op
from passes.manager.pipeline import Pipeline
from passes.manager.registry import register_condition, register_pass, register_pipeline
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
    "PassError",
    "PassRecord",
    "Pipeline",
    "Report",
    "Rule",
    "analyze",
    "apply_rules",
    "join",
    "optimize",
    "register_analysis",
    "register_condition",
    "register_pass",
    "register_pipeline",
    "rule",
]
