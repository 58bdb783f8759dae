// A manual whose pages fetch their own text. With an element #text, it fills only that one.
import { useEffect, useState } from "react";
import { createRoot } from "react-dom/client";
import { BrowserRouter, Link, Route, Routes, useParams } from "react-router";

function Article() {
  const { number } = useParams();
  const [page, setPage] = useState(null);
  useEffect(() => {
    fetch(`/data/${number}.json`).then((response) => response.json()).then(setPage);
  }, [number]);
  if (!page) return <span>Loading…</span>;
  return (
    <article>
      <h1>{page.title}</h1>
      {page.sections.map(([heading, text]) => (
        <section key={heading}><h2>{heading}</h2><p>{text}</p></section>
      ))}
    </article>
  );
}

const routes = <Routes><Route path="/docs/:number" element={<Article />} /></Routes>;
const menu = [...Array(20).keys()].map((number) => (
  <li key={number}><Link to={`/docs/${number}/`}>Chapter {number}</Link></li>
));
const app = <><nav><ul>{menu}</ul></nav><main>{routes}</main><footer>A made-up manual</footer></>;
const part = document.getElementById("text");
createRoot(part ?? document.getElementById("root")).render(
  <BrowserRouter>{part ? routes : app}</BrowserRouter>,
);
