{% set A, C = field.layout.shape | length, field.channels %}

// What the page draws: floats, which its script colours. Pixel (0, 0) is the top left.
uniform int start_whole[{{ A }}];
uniform float start_part[{{ A }}], across[{{ A }}], down[{{ A }}];
uniform ivec4 picks;  // of channels; -1 is the tile
out uvec4 result;

vec4 slice(vec2 pixel) {
    float part[{{ A }}], y[{{ C }}];
    for (int k = 0; k < {{ A }}; k++) part[k] = start_part[k] + pixel.x * across[k] + pixel.y * down[k];
    field_at(start_whole, part, y);
    vec4 picked;
    for (int k = 0; k < 4; k++) picked[k] = picks[k] < 0 ? float(field_tile) : y[picks[k]];
    return picked;
}
{% if scene.is_distance %}

// The same uniforms give a ray's origin, and all rays go along `ahead`.
uniform vec3 ahead;
const vec3 box = vec3({{ field.layout.shape | map("number") | join(", ") }});

// In cells. Far from the surface, the finer levels change too little to matter.
float distance_at(vec3 p) {
    const float cells = {{ cells_a_unit | number }};
    int whole[3] = int[](0, 0, 0);
    float part[3] = float[](p.x, p.y, p.z), y[1] = float[](0.0);
{% for level in field.levels %}
{% if not loop.first %}
    if (y[0] * cells > {{ (level.layout.axes[0].tile / 3) | number }}) return 0.8 * y[0] * cells;
{% endif %}
    field_level{{ loop.index0 }}(whole, part, y);
{% endfor %}
    return y[0] * cells;
}

// The depth, the normal's first two components in the view, and the tile. One loop finds the
// surface and then the slopes, so that the field is compiled in only once.
vec4 surface(vec2 pixel) {
    vec3 right = vec3(across[0], across[1], across[2]), lower = vec3(down[0], down[1], down[2]);
    vec3 origin = vec3(start_whole[0], start_whole[1], start_whole[2]) + pixel.x * right + pixel.y * lower;
    origin += vec3(start_part[0], start_part[1], start_part[2]);
    vec3 inverse = 1.0 / (ahead + 1e-12), near = -origin * inverse, far = (box - origin) * inverse;
    vec3 entry = min(near, far), leaving = max(near, far);
    float depth = max(max(entry.x, entry.y), entry.z), end = min(min(leaving.x, leaving.y), leaving.z);
    mat3 view = mat3(normalize(right), normalize(lower), ahead);
    float close = clamp(0.1 * length(right), 1e-3, 0.05), here = 0.0, tile = 0.0;
    vec3 slope = vec3(0.0);
    int axis = -1;
    for (int turn = 0; turn < 160 && axis < 3 && depth < end; turn++) {
        float d = distance_at(origin + depth * ahead + (axis < 0 ? vec3(0.0) : 0.1 * view[max(axis, 0)]));
        if (axis >= 0) slope[axis++] = d - here;
        else if (abs(d) < close || turn == 156) here = d, axis = 0, tile = float(field_tile);
        else depth += 0.95 * d;
    }
    return axis < 3 ? vec4(uintBitsToFloat(0x7fc00000u)) : vec4(depth, normalize(slope).xy, tile);
}
{% endif %}

void main() {
#ifdef SURFACE
    result = floatBitsToUint(surface(gl_FragCoord.xy - 0.5));
#else
    result = floatBitsToUint(slice(gl_FragCoord.xy - 0.5));
#endif
}
