exports.run = async ({ url, expect_status, contains, within_ms }) => {
  const began = performance.now();
  const response = await fetch(url, { signal: AbortSignal.timeout(within_ms) }).catch((error) => {
    throw new Error(`${url} did not answer: ${error.cause?.message ?? error.message}`);
  });
  const body = await response.text();
  const latency_ms = Math.round(performance.now() - began);
  console.log(`${url} answered ${response.status} in ${latency_ms} ms`);
  if (response.status !== expect_status) throw new Error(`expected ${expect_status}, got ${response.status}`);
  if (contains && !body.includes(contains)) throw new Error(`the reply does not hold ${JSON.stringify(contains)}`);
  return { status: response.status, latency_ms };
};
