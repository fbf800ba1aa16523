"""Chat templates of three kinds, and an independent way to render them."""

import json

import jinja2

from rollmesh.testing import CHATML

# Drops reasoning from before the last user message, and joins neighbouring tool results.
FORGETFUL = r"""
{%- set last_user = (messages | map(attribute='role') | list)[::-1].index('user') %}
{%- if tools %}
    {{- '<|im_start|>system\n' ~ (tools | tojson) ~ '<|im_end|>\n' }}
{%- endif %}
{%- for m in messages %}
    {%- if m.role == 'tool' %}
        {{- '<|im_start|>user' if loop.previtem.role != 'tool' }}
        {{- '\n<tool_response>\n' ~ m.content ~ '\n</tool_response>' }}
        {{- '<|im_end|>\n' if loop.last or loop.nextitem.role != 'tool' }}
    {%- else %}
        {{- '<|im_start|>' ~ m.role ~ '\n' }}
        {%- if m.reasoning_content and loop.revindex0 < last_user %}
            {{- '<think>\n' ~ m.reasoning_content ~ '\n</think>\n\n' }}
        {%- endif %}
        {{- m.content }}
        {%- for call in m.tool_calls %}
            {{- '<tool_call>\n' ~ (call.function | tojson) ~ '\n</tool_call>' }}
        {%- endfor %}
        {{- '<|im_end|>\n' }}
    {%- endif %}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt }}
"""

# Plain text that trims bodies and numbers the turns, so that a turn cannot be rendered alone.
NUMBERED = r"""
{{- 'Tools: ' ~ (tools | tojson) ~ '\n\n' if tools }}
{%- for m in messages %}
    {{- '## ' ~ loop.index ~ ' ' ~ m.role ~ '\n' ~ (m.content | trim) }}
    {%- for call in m.tool_calls %}
        {{- '<tool_call>\n' ~ (call.function | tojson) ~ '\n</tool_call>' }}
    {%- endfor %}
    {{- eos_token if m.role == 'assistant' }}{{ '\n\n' }}
{%- endfor %}
{{- '## ' ~ (messages | length + 1) ~ ' assistant\n' if add_generation_prompt }}
"""

TEMPLATES = {"stable": CHATML, "forgetful": FORGETFUL, "numbered": NUMBERED}


def render(source, messages, tools):
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment.from_string(source).render(
        messages=messages, tools=tools, add_generation_prompt=True, eos_token="<|im_end|>"
    )
