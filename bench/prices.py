"""AWS list prices for us-east-1, in dollars, applied to what the meter counted."""

from collections import Counter

from bench.meter import Usage
from tidyload_cli import application

MILLION = 1e6
WRITE_UNIT, READ_UNIT = 0.625 / MILLION, 0.125 / MILLION
S3_WRITE_OR_LIST, S3_READ = 5 / MILLION, 0.40 / MILLION
SQS_REQUEST, EVENT, TRANSITION, INVOCATION = 0.40 / MILLION, 1 / MILLION, 25 / MILLION, 0.20 / MILLION
GB_SECOND = 0.0000133334
MB_PER_VCPU = 1769
MONTH_SECONDS = 30 * 86400
# Lambda keeps up to five long polls of 20 seconds open on the queue, whether or not it is empty.
IDLE_POLLS = 5 * MONTH_SECONDS / 20


def memory_mb(function: str) -> int:
    template = application.template()
    properties = template["Resources"][f"{function.title()}Function"]["Properties"]
    size = properties.get("MemorySize", template["Globals"]["Function"]["MemorySize"])
    return int(template["Parameters"][size["Ref"]]["Default"] if isinstance(size, dict) else size)


def seconds_billed(usage: Usage, function: str) -> float:
    """A function with less than a whole vCPU takes longer in proportion, and it waits for its requests."""
    share = min(1, memory_mb(function) / MB_PER_VCPU)
    return usage.cpu.get(function, 0) / share + usage.waiting.get(function, 0)


def price(usage: Usage, times: float = 1, events: int = 0) -> Counter[str]:
    """Dollars by service for `times` such usages. An event is sent singly, and read and deleted in tens."""
    s3 = {name[3:]: count for name, count in usage.requests.items() if name.startswith("s3:")}
    reads = sum(count for name, count in s3.items() if name.startswith(("Get", "Head")))
    free = sum(count for name, count in s3.items() if name.startswith("Delete"))
    gb_seconds = sum(seconds_billed(usage, name) * memory_mb(name) / 1024 for name in usage.cpu)
    dollars = {
        "DynamoDB writes": usage.write_units * WRITE_UNIT,
        "DynamoDB reads": usage.read_units * READ_UNIT,
        "S3": reads * S3_READ + (sum(s3.values()) - reads - free) * S3_WRITE_OR_LIST,
        "EventBridge": events * EVENT,
        "SQS": events * 1.2 * SQS_REQUEST,
        "Step Functions": usage.transitions * TRANSITION,
        "Lambda": gb_seconds * GB_SECOND + usage.invocations * INVOCATION,
    }
    return Counter({name: value * times for name, value in dollars.items()})
