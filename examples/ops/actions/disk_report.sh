#!/bin/bash
cd -- "$PARAM_PATH"
df -h .
read -r percent available_kib < <(df -k --output=pcent,avail . | tail -n 1 | tr -d %)

# What we may not read is left out, which is no reason to fail.
{
    printf 'KiB\tentry\n'
    du -akx --max-depth=1 . 2>/dev/null | sort -rn | head -n "$PARAM_TOP"
} >"$ATTUNE_FILES_DIR/largest.tsv"

if [ "$percent" -gt "$PARAM_FAIL_ABOVE" ]; then
    action-fail "The file system of $PARAM_PATH is $percent% full."
fi
echo "{\"used_percent\": $percent, \"available_kib\": $available_kib}"
