mod robots_alone;
