{% set P, C = field.coordinates | length, field.channels %}

// For Shadertoy. Further axes follow the time, and the mouse is not used.
void mainImage(out vec4 colour, in vec2 pixel) {
    vec2 place = pixel / iResolution.xy;
{% if scene.downwards and P > 1 %}
    place.y = 1.0 - place.y;
{% endif %}
    {{ C | vector }} y = field({{ P | vector }}({% for c in field.coordinates %}{{ "" if loop.first else ", " }}{{ c.origin | number }} + {{ (c.spacing * field.layout.shape[c.axis]) | number }} * {{ ["place.x", "place.y"][order.index(loop.index0)] | default("fract(0.1 * iTime)") }}{% endfor %}));
    vec3 shade = ({{ "vec3(y[0], y[1], y[2])" if scene.colour else "vec3(y[0])" if C > 1 else "vec3(y)" }} - {{ low | number }}) / {{ (high - low) | number }};
    colour = vec4({{ "shade" if P > 1 else "step(place.y, shade)" }}, 1.0);
}
