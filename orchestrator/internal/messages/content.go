package messages

import (
	"fmt"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// maxDepth is how deep the API nests content: text in a document in a tool's result.
const maxDepth = 2

// block has the fields of every type of content block.
type block struct {
	Type string `json:"type"`
	Text string `json:"text"`

	Thinking  string `json:"thinking"`
	Signature string `json:"signature"`
	Data      string `json:"data"`

	ID        string       `json:"id"`
	Name      string       `json:"name"`
	Input     dialect.Span `json:"input"`
	ToolUseID string       `json:"tool_use_id"`
	Content   dialect.Span `json:"content"`
	IsError   bool         `json:"is_error"`

	Title   string       `json:"title"`
	Context string       `json:"context"`
	Source  dialect.Span `json:"source"`

	ToolName string `json:"tool_name"`
	Tool     struct {
		Name string `json:"name"`
	} `json:"tool"`
}

// eachBlock visits content, which is an array of blocks, or a string that stands for one text block.
func eachBlock(content dialect.Span, path string, visit func(b *block, path string) error) error {
	if content.IsNull() {
		return nil
	}
	if content.IsString() {
		b := block{Type: "text"}
		_ = content.Decode(path, &b.Text) // it is a valid string
		return visit(&b, path)
	}
	var blocks []dialect.Span
	if content.Decode(path, &blocks) != nil {
		return client.ErrInvalidJob.Withf("%s must be a string or an array of blocks", path)
	}
	for i, encoded := range blocks {
		var b block
		path := fmt.Sprintf("%s[%d]", path, i)
		if err := encoded.Decode(path, &b); err != nil {
			return err
		}
		if err := visit(&b, path); err != nil {
			return err
		}
	}
	return nil
}

// contentOf returns the text and the images of blocks.
func contentOf(blocks dialect.Span, path string, depth int) (content dialect.Content, _ error) {
	if depth > maxDepth {
		return content, client.ErrInvalidJob.Withf("%s is nested deeper than the API allows", path)
	}
	err := eachBlock(blocks, path, func(b *block, path string) error { return b.addTo(&content, path, depth) })
	return content, err
}

// textOf returns blocks as text, with each on a new line.
func textOf(blocks dialect.Span, path string, depth int) (string, error) {
	content, err := contentOf(blocks, path, depth)
	if err != nil {
		return "", err
	}
	return content.Text(path)
}

// addTo adds what the model sees of a block.
func (b *block) addTo(content *dialect.Content, path string, depth int) error {
	if b.Type == "image" {
		return b.addImage(content, path+".source")
	}
	text, err := b.text(path, depth)
	if text != "" {
		content.AddText(text)
	}
	return err
}

func (b *block) addImage(content *dialect.Content, path string) error {
	var source struct{ Type, Data, URL string }
	switch err := b.Source.Decode(path, &source); {
	case err != nil:
		return err
	case source.Type == "base64":
		return content.AddImage(path+".data", source.Data)
	case source.Type == "url":
		return content.AddImageURL(path+".url", source.URL)
	}
	return client.ErrInvalidJob.Withf("%s has the type %.40q, and only base64 is supported", path, source.Type)
}

func appendText(texts []string, more ...string) []string {
	for _, text := range more {
		if text != "" {
			texts = append(texts, text)
		}
	}
	return texts
}

// text is what the model reads of a block that no chat template has a place for.
func (b *block) text(path string, depth int) (string, error) {
	switch {
	case b.Type == "text":
		return b.Text, nil
	case b.Type == "document" || b.Type == "search_result":
		return b.document(path, depth)
	case b.Type == "compaction":
		return textOf(b.Content, path+".content", depth+1)
	case b.Type == "tool_reference":
		return "The tool " + b.ToolName + " is available.", nil
	case b.Type == "tool_addition" && b.Tool.Name != "":
		return "The tool " + b.Tool.Name + " is available.", nil
	case b.Type == "tool_removal" && b.Tool.Name != "":
		return "The tool " + b.Tool.Name + " is no longer available.", nil
	case strings.HasSuffix(b.Type, "_tool_use"): // a tool that Anthropic ran, in a conversation that began there
		return "Used the tool " + b.Name + " with " + string(b.Input), nil
	case strings.HasSuffix(b.Type, "_tool_result"):
		return "Its result: " + string(b.Content), nil
	}
	return "", client.ErrInvalidJob.Withf("%s has the type %.40q, which is not supported here: the model reads only text and images", path, b.Type)
}

// document returns a document's or a search result's text, below its title.
func (b *block) document(path string, depth int) (string, error) {
	var source struct {
		Type    string       `json:"type"`
		Data    string       `json:"data"`
		Content dialect.Span `json:"content"`
	}
	var err error
	if b.Type == "search_result" {
		source.Content, err = b.Content, b.Source.Decode(path+".source", &source.Data)
	} else if err = b.Source.Decode(path+".source", &source); err == nil && source.Type != "text" && source.Type != "content" {
		err = client.ErrInvalidJob.Withf("%s.source has the type %.40q, and only text and content are supported", path, source.Type)
	}
	if err != nil {
		return "", err
	}
	text, err := textOf(source.Content, path+".content", depth+1)
	return strings.Join(appendText(nil, b.Title, b.Context, source.Data, text), "\n"), err
}
