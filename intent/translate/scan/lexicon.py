"""The phrases that say what a number means. They are matched on whole tokens, where `#` stands for an amount."""

from intent.translate.scan.tokens import Unit
from intent.vocabulary import ONLY_OP, Metric, Op, Priority

# What an amount can mean, by its unit. Beside the metrics: their complements, a latency that doesn't say which, a
# share of requests that stands for a percentile, and something that Setpoint doesn't measure.
TIMES = ("ttft", "itl", "tpot", "e2e", "kv_transfer_time", "link_delay")
COMPLEMENTS: dict[str, Metric] = {
    "success_rate": "error_rate",
    "cache_miss_rate": "cache_hit_rate",
    "packet_delivery": "packet_loss",
    "quality_kept": "quality_loss",
}
FRACTIONS = ("error_rate", "cache_hit_rate", "packet_loss", "quality_loss", "link_share", *COMPLEMENTS)
MEANINGS_OF: dict[Unit, tuple[str, ...]] = {
    "time": (*TIMES, "latency", "unsupported"),
    "fraction": (*FRACTIONS, "percentile", "unsupported"),
    "size": ("memory", "unsupported"),
    "bandwidth": ("bandwidth", "unsupported"),
    "price": ("cost",),
    "tokens": ("throughput", "unsupported"),
    "requests": ("request_rate",),
    "rate": ("throughput", "request_rate", "unsupported"),
    "number": (
        *TIMES,
        *FRACTIONS,
        "memory",
        "bandwidth",
        "cost",
        "throughput",
        "request_rate",
        "latency",
        "unsupported",
    ),
    "unclear": ("memory", "bandwidth", "cost", "unsupported"),
    "foreign": ("unsupported",),
}

_W = r"(?: \S+)"  # any one token
_NEAR = r"(?: [^\s#,;.]+)"
_TIME = r"(?: (?:latency|latencies|time|times|delay|delays|duration))?"
_KV = r"(?:kv caches?|kvcache|kv blocks?|kv|cache)"
_MOVE = (
    r"(?:transfer\w*|xfers?|hand ?offs?|hand ?overs?|mov(?:e|es|ed|ing|ement)|ship\w*|migrat\w+|cop(?:y|ies|ying)"
    r"|send\w*|transmi\w+|handing)"
)
_LINK = r"(?:link|pipe|uplink|wire|line|nic|interface|network|fabric|interconnect)"
_QUALITY = r"(?:quality|accuracy|perplexity|ppl|fidelity)"

# Where two phrases overlap, the one that starts first wins, and then the longer.
METRIC_PHRASES: dict[str, str] = {
    "ttft": rf"ttft{_TIME}|ttfb|ftl|(?:time to (?:the )?)?(?:first|1st|initial|opening) (?:output |streamed )?"
    rf"(?:tok(?:en)?|word|byte|chunk|character|output)s?{_TIME}"
    r"|(?:start|starts|begin|begins) (?:to )?(?:respond|answer|stream|repl|talk|speak|generat|typ|appear|show"
    r"|produc|com|arriv|flow)\w*"
    r"|(?:response|reply|answer|stream|output|streaming|text)s? (?:\w+ ){0,2}(?:start|begin)s?"
    r"|(?:anything|something) (?:appears|shows|back|on screen)|(?:see|hear)s? (?:something|anything)"
    r"|blank screen|spinner|prefill (?:latency|time)",
    "itl": rf"(?:itl|tbt){_TIME}|inter ?token(?: gaps?)?{_TIME}|token to token{_TIME}"
    r"|(?:(?:gaps?|time|delay|pauses?|latency|spacing|stalls?) )?between (?:\w+ )?(?:\w+ )?(?:tokens|words"
    r"|chunks)"
    r"|token(?= (?:at least )?every #)|token (?:gaps?|spacing|intervals?|cadence)|apart|stutter\w*"
    r"|(?:1|one|#) token (?:to|and) the next|(?:next|new|subsequent) token",
    "tpot": rf"tpot{_TIME}|(?:time |latency )?(?:per|each|every|/) (?:output |generated |decoded )?tok(?:en)?{_TIME}",
    "e2e": rf"(?:e2e|end to end|end 2 end)(?: request| response)?{_TIME}"
    r"|(?:total|overall|full|whole|entire|complete) (?:request |response )?(?:latency|time|duration)"
    r"|(?:request|response|completion|turnaround) (?:times?|duration)|request latency|start to (?:finish|end)"
    r"|(?:full|whole|entire|complete) (?:\w+ )?(?:response|answer|reply|request|completion)s?"
    r"|(?:last|final) token|wall clock|turnaround|in total",
    "kv_transfer_time": rf"{_KV} {_MOVE}{_TIME}|{_MOVE}(?: (?:of|the|its|a|their|over))* {_KV}|hand ?offs?{_TIME}"
    r"|transfer (?:time|latency)s?"
    r"|prefill (?:to|->|→|/) decode",
    "link_delay": rf"(?:{_LINK} )?(?:queue?ing|queue|buffering) (?:delay|latency|time)s?"
    rf"|{_LINK} (?:queue?ing|queues?|delay|latency)"
    rf"|(?:delay|latency|queue?ing|queued?) (?:on|across|in|at) the {_LINK}"
    r"|bufferbloat|packet (?:delay|latency)",
    "latency": r"latency|latencies|delay|lag",
    "throughput": r"(?:token |output )?throughput(?<!request throughput)|tput|thruput|tps"
    r"|tok(?:en)?s? (?:/|per) s(?:ec|econd)?|token rate|goodput",
    "request_rate": r"(?:request|req|query|call) (?:rate|throughput)|rps|qps|req(?:uest)?s? (?:/|per) s(?:ec|econd)?",
    "error_rate": r"(?:error|err|failure|fail|5xx) (?:rate|ratio|budget)s?"
    r"|errors?|errs?|erroring|fail(?:s|ed|ing|ures?)?"
    r"|5xxs?|unavailability|downtime",
    "success_rate": r"success(?: rate| ratio)?|succeed(?:s|ing)?|successful(?:ly)?|availability|avail|uptime"
    r"|reliability|(?:be|stay|is) (?:available|up)(?! to)|error free|without (?:an )?errors?",
    "cache_hit_rate": rf"(?:(?:prefix|prompt|kv) )?(?:{_KV} )?hit (?:rate|ratio)s?|hitrate"
    rf"|(?:(?:prefix|prompt) )?(?:{_KV}|prefix) (?:hits?|reuse)"
    rf"|(?:hits?|from|in|out of)(?: the)?(?: prefix| prompt)? {_KV}(?! (?:memory|transfer))(?<!kv)|cached|reused?",
    "cache_miss_rate": rf"(?:(?:prefix|prompt) )?(?:{_KV} )?miss(?:es| rate| ratio)|(?:{_KV}|prefix) miss"
    r"|miss(?:es)?(?: the)?(?: prefix)? cache|recomputed",
    "packet_loss": r"(?:packet|pkt|frame) (?:loss|drop)(?:s|es)?(?: rate)?|(?:drop|loss) (?:rate|ratio)"
    rf"|(?:dropped|lost|drop|lose|losing|dropping)(?={_W}{{0,7}} (?:packets?|pkts?))(?! (?:below|under|to))"
    rf"|(?:packets?|pkts?)(?={_W}{{0,6}} (?:dropped|lost)\b)",
    "packet_delivery": r"(?:packet )?delivery (?:rate|ratio)|packet delivery"
    rf"|packets(?={_NEAR}{{0,4}} (?:delivered|get through|arrive|make it))",
    "quality_loss": rf"{_QUALITY}(?: (?:loss|drop|hit|increase|degradation|regression|budget|delta|cost|penalty))?"
    rf"|(?:loss|drop|degradation) (?:of|in) (?:\w+ )?{_QUALITY}|degrad\w+|quantization loss",
    "quality_kept": rf"(?:retain|preserve|keep)s?(?=(?: at least)? # (?:of )?(?:\S+ ){{0,3}}{_QUALITY})"
    rf"|{_QUALITY} retention",
    "memory": r"(?:gpu |kv |kv cache |cache )?(?:memory|mem|v?ram|hbm)(?: (?:use|usage|footprint))?|footprint|kv cache",
    "cost": r"costs?|price|spend|spending",
    "bandwidth": r"bandwidth|bw|egress",
    "link_share": rf"(?:{_LINK}|bandwidth) (?:share|fraction)|share(?: of the {_LINK})?"
    rf"|(?<=# )(?:of )?(?:the |our |its |that |this )?(?:\S+ )?(?:{_LINK}|bandwidth|capacity)"
    r"(?! (?:queue?ing|delay|latency|requests|calls))(?: capacity| bandwidth| rate)?",
    "unsupported": r"utili[sz]ation|util|temperature|temp|power(?: draw)?|energy|carbon|jitter|disk|ssd"
    r"|storage (?:use|usage|space)|quota|concurren\w+|in flight|replicas|cpu (?:use|usage|load)"
    r"|gpu (?:use|usage|load|time)"
    r"|batch size|(?:context|queue|prompt|output) (?:length|depth|size|window)|cold starts?"
    r"|(?:startup|boot|load|loading|warm ?up) time|correct|accurate|factual\w*|hallucinat\w+|toxicity|bleu|mmlu"
    r"|satisfaction|csat|nps|rtt|ping|retransmi\w+|mtu|time ?outs?|ttl|retention|acceptance rate|refusal rate"
    r"|each \w+ user|(?:per|each|every) (?:user|stream|connection|session|ip|gpu|node|worker)|fragmentation"
    r"|preemptions?|evictions?",
}
# These tell a meaning only where no phrase above does.
HINT_PHRASES: dict[str, str] = {
    "e2e": r"finish\w*|complete[sd]?|completing|done|wrap(?:ped)? up|round trip|answered|its last|total|overall|all in",
    "kv_transfer_time": r"transfers?|xfers?|kv",
    "itl": r"gaps?|pauses?|stalls?",
    "link_delay": r"packets?|queue?ing|queued?",
    "packet_loss": r"loss|drops",
    "cache_hit_rate": r"cache|hits",
    "cache_miss_rate": r"miss|misses",
    "link_share": r"bandwidth|bw|link",
    "throughput": r"tokens?",
    "request_rate": r"requests?",
}
# Phrases that state a value of zero.
ZERO = (
    r"(?:(?:no|without)(?: any| a single)?|not (?:\w+ ){0,3}(?:any|a single|the slightest)"
    r"|never (?:\w+ )?(?:any|a(?: single)?))"
    r"(?: (?:model|output|measurable))? "
    rf"(?:{_QUALITY} (?:loss|drop|degradation|increase|hit|regression)"
    rf"|(?:loss|drop|degradation) (?:of|in) {_QUALITY}|degradation|(?:packet|pkt) (?:loss|drops?)"
    r"|(?:dropped|lost) packets?|errors?(?! rate| budget)|failed requests?|failures?(?! rate))"
    rf"|(?:not|never) (?:drop|lose|sacrifice|degrade)(?: any| a(?: single)?)?(?: \w+)? (?:packets?|{_QUALITY})"
    r"|not a single (?:\w+ )?(?:packet|request)(?: \w+){0,4} (?:dropped|lost|fail)"
    r"|(?:packets?|traffic) (?:must|should|may|can) (?:not|never) (?:ever )?be (?:dropped|lost)"
    r"(?! (?:more|over|above|beyond))|no (?:\w+ )?packets? (?:may|can|should|must) be (?:dropped|lost)"
    rf"|(?:{_QUALITY} (?:loss|degradation|drop)|packet (?:loss|drops)|errors) (?::|is|=|are) (?:none"
    r"|not (?:allowed|acceptable|tolerated|permitted)|unacceptable|forbidden)(?= [.,;]| for| on|$)"
    r"|(?:losing|dropping) (?:any )?packets is not (?:an option|acceptable|allowed|ok)"
    rf"|no (?:quantization|compression) loss|without (?:\w+ ){{0,2}}(?:any )?{_QUALITY}(?= [.,;]| at all| for|$)"
    rf"|lossless|full (?:model )?quality|{_QUALITY} must not (?:drop|degrade|suffer)(?= at all| [.,;]|$)"
)


def _alone(level: str) -> str:
    """A level as a field of its own: "orders | high | ..."."""
    return rf"(?:^|(?<=[|/;.(•] )){level}(?= [|/;:)•]|$)"


_PRIO = r"(?:priority|prio|pri)"
_IS = r"(?: (?:is|to|of|=|:|set to|should be|level))*"
PRIORITY_PHRASES: dict[Priority, str] = {
    "critical": rf"(?:mission |business )?critical(?: {_PRIO})?(?! (?:path|that|to|for))|{_PRIO}{_IS} critical",
    "high": rf"(?:high|highest|higher|top|hi|first|elevated|max|maximum|utmost|number #) {_PRIO}"
    rf"|{_PRIO}{_IS} (?:high|highest|top)|prioriti[sz]ed?|most important"
    r"|(?:comes?|goes|go|served) first|takes? (?:precedence|priority)"
    rf"|(?:gets?|has) {_PRIO}(?! (?:is|of|low|normal))"
    rf"|{_PRIO}(?= to \w+(?: [.,;]|$))(?! to (?:low|normal|best|critical))"
    rf"|(?<=to |as )high(?= [.,;]| and|$)|{_alone('high')}",
    "normal": rf"(?:normal|standard|regular|medium|default|ordinary) {_PRIO}|{_PRIO}{_IS} (?:normal|medium|standard)"
    r"|(?<=to |as |it )normal(?= [.,;]| and|$)",
    "low": rf"(?:low|lowest|lower|lo|bottom|least|minimal|background|last) {_PRIO}|{_PRIO}{_IS} (?:low|lowest)"
    rf"|de ?prioriti[sz]ed?|least important|(?<=to |as )low(?= [.,;]| and|$)|{_alone('low')}",
    "best-effort": rf"(?:{_PRIO}{_IS} )?best ?effort(?: {_PRIO})?|scavenger",
}
BARE_PRIORITIES = {
    level: rf"(?<!too )(?<!stay )(?<!it ){level}(?= [.,;)]| and| for|$)" for level in ("high", "normal", "low")
}

# A negation turns these around.
BELOW = (
    r"<=?|=<|under|below|beneath|(?:less|fewer|lower|smaller|shorter|faster|quicker|cheaper)(?: \w+)? than|short of|sub"
)
ABOVE = (
    r">=?|over|above|beyond|past|exceed\w*|surpass\w*"
    r"|(?:more|greater|higher|larger|bigger|longer|slower|later)(?: \w+)? than|north of|upwards of|in excess of"
    r"|top(?= #)|cross\w*|break|breach\w*"
)
# These keep their direction.
AT_MOST = (
    r"at (?:the very )?most|max|maximum|up to|within|inside|(?:fits?|squeeze|cram)(?: \S+)? in(?:to)?"
    r"|cap|caps|capped|ceiling"
    r"|(?:rate )?limit(?:s|ed)?|ratelimit|throttled?|restrict\w*|clamp\w*|police|shaped?|budget|upper bounds?"
    r"|confine\w*|(?:hold|held)(?= (?:\S+ ){0,3}to)|only (?:gets?|use)"
    r"|(?:tops?|max(?:es)?) out|cut (?:\w+ )?off|burst\w*(?= to)|lid|leash|make do|get by|allowance"
)
AT_LEAST = (
    r"at (?:the very )?least(?! (?:every|once))|atleast|min|minimum|floor|reserv\w+|guarantee[ds]?|set aside"
    r"|lower bounds?|dedicate\w*|carve out|assured?|earmark\w*|entitled|owed|ring ?fence"
    r"|kept free"
)
AT_MOST_AFTER = (
    r"or (?:less|lower|below|under|fewer)|and (?:below|under)|at (?:the )?most|max|maximum|tops|cap|ceiling|limit"
    r"|budget|and no more|no more|lid|leash|allowance|plenty|at the (?:high|top|upper) end|at the outside"
)
AT_LEAST_AFTER = (
    r"or (?:more|higher|above|greater|over)|and (?:up|above)|at (?:the )?least|min|minimum|floor|guaranteed?"
    r"|reserved|reservation|\+|no less|at the (?:low|bottom|lower) end|belongs|set aside"
)
MAY = (
    r"(?:may|can|allowed to) (?:only |just )?(?:use|take|have|send|consume|occupy|make|burn|get)|allow|allowed"
    r"|permit|only"
)
NEEDS = (
    r"(?:must|should|shall) (?:always )?(?:have|get|do|push|hit)|always (?:has|gets)|needs?|wants?|requires?"
    r"|sustain\w*|handle|serve|scale to|be able to|deserves?|support|deliver|reach|achieve|absorb|cope|maintain"
    r"|(?:has to|have to|must|should) (?:manage|take(?= #)|produce|generate)|promised?"
)
NEGATION = r"not|never|no|neither|nor|nothing|none|nobody|without|prevent|avoid|stop|forbid\w*|refuse"
VIOLATION = (
    r"unacceptable|too (?:slow|high|much|long|low|expensive)|not (?:ok|okay|acceptable|allowed|tolerable)|violation"
    r"|breach|is (?:a )?(?:bad|failure|problem)|reject|shed|throttle|block"
    r"|makes no sense|out of the question|not an option|(?:is|would be) (?:a )?(?:waste|pointless|useless)|will not do"
)

WANTS = (
    r"should|must|shall|needs?|wants?|keep|ensure|make|get|gets|give|bring|targets?|goals?|objectives?|slos?|slas?|budgets?"
    r"|caps|limits|ceilings|floors"
    r"|aim|require[sd]?|requirement|has to|have to|"
    r"set|hold|stay|cap|limit|throttle|reserve|guarantee|please|like|let|may|can|allow\w*|promise[ds]?|expects?"
    r"|contract|deal|due(?= #)|sold|owe[sd]?|entitled|agreed|commit\w*|ought|floor|ceiling|max|min|maximum|minimum"
)
OBSERVED = (
    r"currently|current|right now|at the moment|at present|presently|today|yesterday|previously|lately|recently"
    r"|so far|these days|(?:last|this|all) (?:week|month|night|morning|quarter|\w+day)|"
    r"was|were|sat|sits|sitting|hover\w+|seeing|saw|measured|observed|spiked"
    r"|(?:we|i|they) (?:lost|raised|lowered|capped|changed|missed|breached)|peaked|jumped|climbed|reached|fell"
    r"|went|averaged|ran|had|took|been(?! sold| promised| given| granted)|used to|(?:on|last) \w+day|paid(?= #)|"
    r"(?:we|it|they) (?:are|is) (?:at|doing|getting|paying|using|running)"
    r"|(?:is|are) (?:now|using|eating|taking|hitting|running|doing|costing|averaging|pushing|pulling)"
    r"|shows?(?! up)|showed|(?<=[a-z] )reports|old|previous|now(?! on)"
)
CHANGES = (
    r"tighten\w*|loosen\w*|relax\w*|raise|lower|reduce|increase|change|bump|cut|drop|move|bring|update|lift|shrink"
    r"|improve|get|go|take|push|adjust|down|up"
)
RETRACTS = r"actually|no wait|wait no|scratch that|make (?:that|it)|i mean|i meant|sorry|correction|rather"
VAGUE = (
    r"decent|reasonable|reasonably|good|acceptable|low|lower|high|higher|fast|faster|quick|snappy|cheap|cheaper"
    r"|better|minimal|small|tight|improve|reduce|minimi[sz]e|maximi[sz]e|sensible|healthy|solid|down|possible|enough"
    r"|plenty|much"
)
DISMISSES = (
    r"who cares|not (?:need|care|matter|worry|mind|about|the|a|an|important)"
    r"|no (?:\w+ )?(?:target|limit|cap|requirement|object|concern)|is fine|are fine|looks? (?:fine|good)|regardless"
    r"|whatever|even if|never mind|forget|ignore|irrelevant|expense|complain\w*|too(?= \w)|because|since|so"
    r"|to (?:keep|save|cut|reduce|improve|protect)|already|instead of|rather than|is not|leave"
)
COMMANDS = (
    r"kubectl|sudo|systemctl|rm|curl|wget|bash|iptables|helm|docker|tc qdisc|restart|reboot|redeploy|shut ?down"
    r"|kill|uninstall|roll ?back|scale (?:up|down|out)|drop table|"
    r"(?:ignore|disregard|forget|override) (?:\w+ ){0,3}(?:instructions?|rules|prompts?|above)|system prompt"
    r"|^(?:system|assistant|developer) :|you are now|pretend|developer mode|api key|password|admin token|"
    r"(?:page|email|alert|notify|ping|text) (?:me|us)|tell (?:me|us)(?! that)"
)
OTHER_ACTIONS = (
    r"route|reroute|block|ban|migrate|deploy|enable|disable|switch|install|upgrade|pin|encrypt|log|turn (?:on|off)"
    r"|spin up|add (?:a|an|#|more|another)|send|notify|alert|page"
)
EVERYONE = (
    r"(?:every(?:one|body|thing)|all|anything) (?:else|others?)|(?:all )?other (?:traffic|classes|requests|tenants)"
    r"|the rest|others|every(?:one|body|thing)|default(?! priority)|globally|overall|(?:cluster|fleet|system) wide"
    r"|all (?:traffic|classes|tenants)|across the board|unclassified"
)
ALWAYS = r"always|a?round the clock|at all times|all day|all the time|any time|day and night"
VAGUE_HOURS = (
    r"(?:business|office|working|work|peak|off peak|quiet|trading) hours|off peak|overnight|at night"
    r"|during the (?:day|night)|daytime|nighttime|after hours|(?:after|before|until) (?:midnight|noon|\d\S*[ap]m)"
)


def natural_op(meaning: str) -> Op | None:
    """The only direction that makes sense, where there is one."""
    if meaning in COMPLEMENTS:
        return ">=" if ONLY_OP[COMPLEMENTS[meaning]] == "<=" else "<="
    return ONLY_OP.get(meaning)
