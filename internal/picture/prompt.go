package picture

import (
	"fmt"
	"slices"
)

// Span is where a tile's rows stand in a prompt.
type Span struct {
	Picture, Tile         int // indices into the layouts, and into that one's tiles
	Start, Rows, GridCols int
}

// Expand replaces each placeholder in a prompt with the tokens of the next layout. encode tokenizes text with its special tokens, and
// adds none. Every layout begins and ends with a special token, so the result is what tokenizing the expanded text would give.
func (p Processor) Expand(prompt []int32, layouts []Layout, encode func(text string) []int32) (tokens []int32, spans []Span, err error) {
	placeholder := encode(p.Placeholder())
	if len(placeholder) != 1 {
		return nil, nil, fmt.Errorf("the model's vocabulary has no token %s, so its encoder belongs to another model", p.Placeholder())
	}
	for nth, layout := range layouts {
		at := slices.Index(prompt, placeholder[0])
		if at < 0 {
			return nil, nil, fmt.Errorf("the prompt has %d of the token %s, for %d pictures", nth, p.Placeholder(), len(layouts))
		}
		tokens, prompt = append(tokens, prompt[:at]...), prompt[at+1:]
		for i, tile := range layout.Tiles {
			tokens = append(tokens, encode(tile.Before)...)
			spans = append(spans, Span{nth, i, len(tokens), tile.Rows, tile.GridCols})
			tokens = append(tokens, slices.Repeat(placeholder, tile.Rows)...)
		}
		tokens = append(tokens, encode(layout.After)...)
	}
	if slices.Contains(prompt, placeholder[0]) {
		return nil, nil, fmt.Errorf("the prompt has more of the token %s than its %d pictures", p.Placeholder(), len(layouts))
	}
	return append(tokens, prompt...), spans, nil
}
