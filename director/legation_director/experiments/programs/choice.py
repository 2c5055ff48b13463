"""Which program runs an experiment."""

from legation_director.experiments.programs.calls import Calling
from legation_director.experiments.programs.program import Allocate, Program
from legation_director.experiments.programs.scaffold import ScaffoldTraining
from legation_director.experiments.programs.training import Training
from legation_shared.experiments.job import Job
from legation_shared.experiments.plan import Plan


def program_for(job: Job, plan: Plan, allocate: Allocate) -> Program:
    if job.functions.keys() & {"run", "call"}:
        return Calling(job, plan)
    if job.controls:
        return ScaffoldTraining(job, plan, allocate)
    return Training(job, plan, allocate)
