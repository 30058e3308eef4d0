{% set A, C, P = shape | length, field.channels, field.coordinates | length %}
// A field that inrfit fitted, in GLSL ES 3.0. Put it after "#version 300 es", or into Shadertoy.
//
//     {{ C | vector }} field({{ P | vector }} p)
//
{% for c in field.coordinates %}
//     p[{{ loop.index0 }}] is {{ label(c.name) }}, from {{ "%.9g" % c.origin }} to {{ "%.9g" % (c.origin + c.spacing * shape[c.axis]) }}.
{% endfor %}
//     It gives {{ label(scene.names | join(", ")) }}.
{% if weights_file %}
//
// Bind field_weights to {{ label(weights_file) }}: RGBA32F, {{ shader.width }} wide and {{ shader.height }} high, with NEAREST filters.
{% endif %}

precision highp float;
precision highp int;

{% if inline is none %}
uniform highp sampler2D field_weights;
vec4 field_texel(int i) {
    return texelFetch(field_weights, ivec2(i & {{ shader.width - 1 }}, i >> {{ shader.width.bit_length() - 1 }}), 0);
}
{% else %}
const vec4 field_weights[{{ inline | length }}] = vec4[](
{% for texel in inline %}
    vec4({{ texel | map("number") | join(", ") }}){{ ");" if loop.last else "," }}
{% endfor %}
vec4 field_texel(int i) { return field_weights[i]; }
{% endif %}
mat4 field_matrix(int i) {
    return mat4(field_texel(i), field_texel(i + 1), field_texel(i + 2), field_texel(i + 3));
}
int field_zero() { return int(field_texel(0).x); }  // in a loop's bound, against unrolling
int field_record(int table, int tile) { return int(field_texel(table + (tile >> 2))[tile & 3]); }

{% for function in shader.texels.functions %}
{{ function }}

{% endfor %}
{# ---- A function for each kind of network. It adds its share to the outputs from `first`. ---- #}
{% macro read_out(kind, h, group) %}
{% for c in range(kind.outputs) %}
        out{{ c }} += dot({{ h }}, field_texel(readout + {{ group }} * {{ kind.outputs }} + {{ c }}));
{% endfor %}
{% endmacro %}
{% for kind in shader.texels.kinds %}
{% set widths = shader.texels.widths[kind] if kind.layers else [kind.inputs] %}
void field_network{{ loop.index0 }}(int record, vec4 x[{{ A | fours }}], float share, int first, inout float y[{{ C }}]) {
    vec4 header = field_texel(record);
{% if widths | length > 1 %}
    int width = int(header.z), groups = (width + 3) / 4;
{% else %}
    const int width = {{ widths | max }}, groups = (width + 3) / 4;
{% endif %}
    int readout = record + {{ 1 + kind.outputs | fours }};
    int at = header.y > 0.0 ? int(header.y) : readout + groups * {{ kind.outputs }};
{% for c in range(kind.outputs) %}
    float out{{ c }} = field_texel(record + {{ 1 + c // 4 }})[{{ c % 4 }}];
{% endfor %}
{% for layer in kind.layers %}
{% set h, below = "h%d" % loop.index0, "x" if loop.first else "h%d" % (loop.index0 - 1) %}
{% set inputs = kind.inputs | fours if loop.first else "groups" %}
{% set is_kept = layer.normalized or not loop.last %}
{% if is_kept %}
    vec4 {{ h }}[{{ widths | max | fours }}];
{% endif %}
    {
{% for by_neuron in layer.by_neuron %}
{% if not by_neuron %}
        vec4 p{{ loop.index0 }} = field_texel(at++).xxxx;
{% endif %}
{% endfor %}
        for (int g = 0; g < groups; g++) {
{% for j in range(layer.fan_in) %}
            vec4 z{{ j }} = field_texel(at++);
            for (int i = 0; i < {{ inputs }}; i++, at += 4) z{{ j }} += field_matrix(at) * {{ below }}[i];
{% endfor %}
{% for by_neuron in layer.by_neuron %}
{% if by_neuron %}
            vec4 p{{ loop.index0 }} = field_texel(at++);
{% endif %}
{% endfor %}
{% if is_kept %}
            {{ h }}[g] = {{ layer.expression }};
{% else %}
            vec4 h = {{ layer.expression }};
    {{ read_out(kind, "h", "g") | trim("\n") | indent(4) }}
{% endif %}
        }
    }
{% if layer.normalized %}
    {
        vec4 real = vec4(lessThan(ivec4(0, 1, 2, 3), ivec4(width - 4 * (groups - 1))));
        float mean = 0.0, variance = 0.0;
        {{ h }}[groups - 1] *= real;
        for (int g = 0; g < groups; g++) mean += dot({{ h }}[g], vec4(1.0 / float(width)));
        for (int g = 0; g < groups; g++) {{ h }}[g] -= mean;
        {{ h }}[groups - 1] *= real;
        for (int g = 0; g < groups; g++) variance += dot({{ h }}[g], {{ h }}[g]);
        float gain = inversesqrt(variance / float(width) + {{ epsilon | number }});
        for (int g = 0; g < groups; g++) {{ h }}[g] *= gain;
    }
{% endif %}
{% endfor %}
{% if not kind.layers or kind.layers[-1].normalized %}
    for (int g = 0; g < groups; g++) {
{{ read_out(kind, "h%d[g]" % (kind.layers | length - 1) if kind.layers else "x[g]", "g") | trim("\n") }}
    }
{% endif %}
{% for c in range(kind.outputs) %}
    y[first + {{ c }}] += share * out{{ c }};
{% endfor %}
}

{% endfor %}
{# ---- The networks of one tile. A loop over the groups keeps each kind to one call. ---- #}
{% macro networks(level) %}
{% set ns = namespace(first=0, firsts=[], kinds=[]) %}
{% for group in level.groups %}
{% set ns.firsts, ns.kinds = ns.firsts + [ns.first], ns.kinds + group.kinds %}
{% set ns.first = ns.first + outputs(group.kinds) %}
{% endfor %}
const int tables[] = int[]({{ level.groups | map(attribute="table") | join(", ") }}), firsts[] = int[]({{ ns.firsts | join(", ") }});
for (int group = 0; group < {{ level.groups | length }} + field_zero(); group++) {
    int record = field_record(tables[group], tile);
    if (record == 0) continue;
    int kind = int(field_texel(record).x);
{% for kind in ns.kinds | unique %}
    {{ "" if loop.first else "else " }}if (kind == {{ kind }}) field_network{{ kind }}(record, x, share, firsts[group], own);
{% endfor %}
}
if (share > most) most = share, main_record = field_record(tables[0], tile);
{% endmacro %}
// A position on an axis of samples is whole + part, since one float is too coarse for a long axis.
// Each level adds to y. The tile that has most say on the last of them is left in field_tile.
int field_tile = 0;

{% for level in levels %}
{% set layout = level.layout %}
void field_level{{ loop.index0 }}(int whole[{{ A }}], float part[{{ A }}], inout float y[{{ C }}]) {
    float own[{{ C }}], most = 0.0;
    int main_record = 0;
    for (int c = 0; c < {{ C }}; c++) own[c] = 0.0;
    vec4 x[{{ A | fours }}];
    for (int i = 0; i < {{ A | fours }}; i++) x[i] = vec4(0.0);
{% if layout is boxes %}
    float shares[{{ A }}], share = 1.0;
{% for length in shape %}
    shares[{{ loop.index0 }}] = (float(whole[{{ loop.index0 }}]) + part[{{ loop.index0 }}]) / {{ length | number }};
{% endfor %}
    int tile = {{ layout.tree.cut | length - 1 }};
    while (tile >= {{ layout.networks }}) {
        vec4 node = field_texel({{ level.tree }} + tile);  // an axis, a cut, and two children
        tile = int(shares[int(node.x)] >= node.y ? node.w : node.z);
    }
    for (int k = 0; k < {{ A - layout.sided }}; k++) {
        int at = {{ level.boxes }} + {{ 2 * (A | fours) }} * tile + k / 4;
        float low = field_texel(at)[k % 4], high = field_texel(at + {{ A | fours }})[k % 4];
        x[k / 4][k % 4] = high > low ? 2.0 * (shares[k] - low) / (high - low) - 1.0 : 0.0;
    }
    {{ networks(level) | trim | indent(4) }}
{% else %}
    // Along each axis: the lower of two tiles, the position in its sides, and the upper one's share
{% for axis in layout.axes %}
{% set k = loop.index0 %}
    int low{{ k }} = whole[{{ k }}] / {{ axis.tile }};
    float along{{ k }} = (float(whole[{{ k }}] - low{{ k }} * {{ axis.tile }}) + part[{{ k }}]) / {{ axis.tile | number }};
    int moved{{ k }} = clamp(low{{ k }} + int(floor(along{{ k }} - {{ (axis.margin / axis.tile) | number }})), 0, {{ axis.count - 1 }}) - low{{ k }};
    low{{ k }} += moved{{ k }}, along{{ k }} -= float(moved{{ k }});
{% if axis.margin %}
    float upper{{ k }} = low{{ k }} < {{ axis.count - 1 }} ? smoothstep({{ (1 - axis.margin / axis.tile) | number }}, {{ (1 + axis.margin / axis.tile) | number }}, along{{ k }}) : 0.0;
{% else %}
    float upper{{ k }} = 0.0;
{% endif %}
{% endfor %}
    for (int corner = 0; corner < {{ 2 ** A if layout.axes | selectattr("margin") | list else 1 }} + field_zero(); corner++) {
        int tile = 0, side;
        float share = 1.0;
{% for axis in layout.axes %}
{% set k = loop.index0 %}
        side = (corner >> {{ k }}) & 1;
        tile = tile * {{ axis.count }} + low{{ k }} + side;
        share *= side == 1 ? upper{{ k }} : 1.0 - upper{{ k }};
        x[{{ k // 4 }}][{{ k % 4 }}] = 2.0 * (along{{ k }} - float(side)) - 1.0;
{% endfor %}
        if (share == 0.0) continue;
        {{ networks(level) | trim | indent(8) }}
    }
{% endif %}
    if (main_record > 0) field_tile = main_record;
{% if level.opponent %}
    vec3 rgb = mat3({{ opponent | map("number") | join(", ") }}) * vec3(own[0], own[1], own[2]);
    own[0] = rgb.r, own[1] = rgb.g, own[2] = rgb.b;
{% endif %}
    for (int c = 0; c < {{ C }}; c++) y[c] += own[c];
}

{% endfor %}
{% if scene.region or scene.computed %}
float field_power(float a, float b) {
    return pow(abs(a), b) * (a < 0.0 && mod(b, 2.0) == 1.0 ? -1.0 : 1.0);
}
float field_erf(float a) {  // Abramowitz and Stegun, 7.1.26
    float t = 1.0 / (1.0 + 0.3275911 * abs(a));
    float tail = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
    return sign(a) * (1.0 - t * tail * exp(-a * a));
}
{% for expression in scene.region | list + scene.computed | list %}
float field_expression{{ loop.index0 }}(float p[{{ P }}]) {
    {{ expression | statements | join("\n    ") }}
}
{% endfor %}

{% endif %}
// The values, in multiples of each channel's scale from its offset.
void field_at(int whole[{{ A }}], float part[{{ A }}], out float y[{{ C }}]) {
{% if scene.region or scene.computed %}
    float p[{{ P }}];
{% for c in field.coordinates %}
    p[{{ loop.index0 }}] = {{ c.origin | number }} + {{ c.spacing | number }} * (float(whole[{{ c.axis }}]) + part[{{ c.axis }}]);
{% endfor %}
{% for _ in scene.computed %}
    whole[{{ P + loop.index0 }}] = 0, part[{{ P + loop.index0 }}] = field_expression{{ scene.region | length + loop.index0 }}(p);
{% endfor %}
{% endif %}
    for (int c = 0; c < {{ C }}; c++) y[c] = 0.0;
{% for _ in levels %}
    field_level{{ loop.index0 }}(whole, part, y);
{% endfor %}
{% for own in channels %}
{% set y = "y[%d]" % loop.index0 %}
{% if own.bend %}
    {{ y }} = sinh({{ own.bend | number }} * clamp({{ y }}, {{ own.reach | map("number") | join(", ") }})) / {{ own.bend | number }};
{% endif %}
{% if scene.limits %}
    {{ y }} = clamp({{ y }}, {{ own.low | number }}, {{ own.high | number }});
{% endif %}
{% endfor %}
{% if scene.region %}
    if ({% for _ in scene.region %}{{ "" if loop.first else " || " }}field_expression{{ loop.index0 }}(p) > 0.0{% endfor %}) {
{% for own in channels %}
        y[{{ loop.index0 }}] = {{ own.outside | number }};
{% endfor %}
    }
{% endif %}
}

{{ C | vector }} field({{ P | vector }} p) {
    int whole[{{ A }}];
    float part[{{ A }}], y[{{ C }}];
    for (int k = 0; k < {{ A }}; k++) whole[k] = 0, part[k] = 0.0;
{% for c in field.coordinates %}
{% set p = "p[%d]" % loop.index0 if P > 1 else "p" %}
{% if loop.index0 in scene.periods %}
{% set period = scene.periods[loop.index0] | number %}
    {{ p }} -= {{ period }} * round(({{ p }} - {{ (c.origin + c.spacing * shape[c.axis] / 2) | number }}) / {{ period }});
{% endif %}
    part[{{ c.axis }}] = ({{ p }} - {{ c.origin | number }}) / {{ c.spacing | number }};
{% endfor %}
    field_at(whole, part, y);
    return {{ C | vector }}({% for own in channels %}{{ "" if loop.first else ", " }}{{ own.offset | number }} + {{ own.scale | number }} * y[{{ loop.index0 }}]{% endfor %});
}
